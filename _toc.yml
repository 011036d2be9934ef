format: jb-book
root: book/intro
parts:
  - caption: Start
    chapters:
      - file: book/notation
  - caption: Why Gaussian
    chapters:
      - file: book/information-game
      - file: book/uncorrelated-and-independent
  - caption: The transform
    chapters:
      - file: book/power-transform
      - file: book/likelihood
      - file: book/newton-step
  - caption: The layer
    chapters:
      - file: book/algorithm
  - caption: Does it work?
    chapters:
      - file: book/digits
      - file: book/cifar10
      - file: book/retested
      - file: book/reference/claims
  - caption: Using it
    chapters:
      - file: book/your-model
      - file: book/should-i-use-it
  - caption: Beyond the paper
    chapters:
      - file: book/related-ideas
      - file: book/real-networks
      - file: book/two-exponents
      - file: book/measuring-information
      - file: book/iterative-gaussianization
      - file: book/parametric-gaussianization
      - file: book/gaussianize-a-table
      - file: book/making-it-fast
  - caption: Reference
    chapters:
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
