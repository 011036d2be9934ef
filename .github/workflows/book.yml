name: Book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  # The download can take an hour. It is saved here, so that no later failure makes it start again.
  data:
    name: Fetch CIFAR-10
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/cache/restore@v5
        id: cached
        with:
          path: .data
          key: cifar-10-binary
          lookup-only: true
      - uses: actions/checkout@v5
        if: steps.cached.outputs.cache-hit != 'true'
      - uses: actions/setup-python@v6
        if: steps.cached.outputs.cache-hit != 'true'
        with:
          python-version: "3.11"
      - run: |
          python -m pip install torch --index-url "$TORCH_INDEX"
          python -m pip install .
          NORMALNORM_DATA=.data normalnorm data
        if: steps.cached.outputs.cache-hit != 'true'
      - uses: actions/cache/save@v5
        if: steps.cached.outputs.cache-hit != 'true'
        with:
          path: .data
          key: cifar-10-binary

  check:
    name: Lint, tests and nbval
    needs: data
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      NORMALNORM_DATA: ${{ github.workspace }}/.data
      NORMALNORM_REQUIRE_DATA: "1"
      NORMALNORM_CHROMIUM: google-chrome
      NORMALNORM_REQUIRE_BROWSER: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/cache/restore@v5
        with:
          path: .data
          key: cifar-10-binary
          fail-on-cache-miss: true
      - run: make lint book verify test
      - uses: actions/upload-artifact@v7
        with:
          name: site
          path: _build/html

  colab:
    name: Each notebook alone, with Colab's versions
    needs: data
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      NORMALNORM_DATA: ${{ github.workspace }}/.data
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The first is Colab's, and runs the notebooks. The last builds the book.
          python-version: |
            3.13
            3.11
      - uses: actions/cache/restore@v5
        with:
          path: .data
          key: cifar-10-binary
          fail-on-cache-miss: true
      - run: |
          python3.13 -m venv "$RUNNER_TEMP/colab"
          "$RUNNER_TEMP/colab/bin/pip" install --extra-index-url "$TORCH_INDEX" -r tools/colab.txt ".[notebooks]"
      - run: make alone KERNEL="$RUNNER_TEMP/colab/bin/python"

  interop:
    name: timm, transformers, Lightning and ONNX
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make interop

  arm:
    name: Tests and nbval on Arm
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make book verify test

  versions:
    name: Tests on the ${{ matrix.resolution }} versions
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", resolution: lowest-direct}
          - {python: "3.x", resolution: highest}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: |
          python -m pip install uv
          uv pip install --system --torch-backend cpu --resolution ${{ matrix.resolution }} -e ".[fast,test]"
      - run: python -m pytest tests --ignore tests/book --ignore tests/site --ignore tests/viz

  smoke:
    name: Install and train
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install ".[fast]"
      - run: python -m normalnorm.claims
      - run: normalnorm train --data digits --epochs 2

  publish:
    name: Publish the site
    needs: check
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    concurrency: publish
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: site
          path: _build/html
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - uses: actions/deploy-pages@v5
        id: pages
      # Colab opens the notebooks from a branch. Pages cannot serve that branch, since a
      # push that is made with the workflow's own token starts no build.
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          pipx run ghp-import --no-jekyll --no-history --push _build/html
