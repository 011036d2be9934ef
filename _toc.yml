format: jb-book
root: book/intro
parts:
  - caption: Start
    chapters:
      - file: book/notation
  - caption: Why Gaussian
    chapters:
      - file: book/information-game
      - file: book/measuring-information
      - file: book/uncorrelated-and-independent
  - caption: How to Gaussianize
    chapters:
      - file: book/power-transform
      - file: book/likelihood
      - file: book/newton-step
      - file: book/iterative-gaussianization
      - file: book/parametric-gaussianization
      - file: book/gaussianize-a-table
  - caption: The layer
    chapters:
      - file: book/algorithm
      - file: book/your-model
      - file: book/making-it-fast
  - caption: Does it work?
    chapters:
      - file: book/digits
      - file: book/cifar10
      - file: book/retested
      - file: book/open-questions
      - file: book/real-networks
      - file: book/two-exponents
      - file: book/should-i-use-it
  - caption: Reference
    chapters:
      - file: book/reference/claims
      - file: book/reference/api
        sections:
          - file: book/reference/api-transform
          - file: book/reference/api-layers
          - file: book/reference/api-functional
          - file: book/reference/api-your-model
          - file: book/reference/api-flows
          - file: book/reference/api-information
          - file: book/reference/api-distributions
          - file: book/reference/api-training
          - file: book/reference/api-studies
          - file: book/reference/api-figures
      - file: book/reference/command-line
      - file: book/reference/formats
      - file: book/reference/performance
      - file: book/reference/limits
      - file: book/reference/releases
      - file: book/reference/contributing
      - file: book/reference/bibliography
