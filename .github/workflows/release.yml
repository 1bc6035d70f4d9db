# A tag such as v1.2.3 builds the command and the wheel for each host, tries both, and drafts a release with them.
# Started by hand, it only builds and tries them.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup default stable
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --package tensmith | sed 's/.*[#@]//')"
      - name: Check that the crates build from their packages
        run: cargo package --locked --workspace --exclude tensmith-python
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --manifest-path crates/python/Cargo.toml --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist
          if-no-files-found: error

  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install Rust
        run: rustup default stable

      - name: Build and try the command
        run: |
          name=tensmith-$TARGET
          cargo install --locked --path crates/tensmith --no-track --root "$name"
          cp README.md LICENSE-APACHE LICENSE-MIT "$name"
          mkdir dist "$name/completions"
          for shell in bash zsh fish powershell; do
            "$name/bin/tensmith" completions "$shell" >"$name/completions/tensmith.$shell"
          done
          "$name/bin/tensmith" demo -o demo
          if [[ $RUNNER_OS == Windows ]]; then 7z a "dist/$name.zip" "$name"; else tar -czf "dist/$name.tar.gz" "$name"; fi

      - name: Try a model in a Rust program
        run: cargo run --manifest-path examples/rust/Cargo.toml <examples/c/seven.txt | grep '^7 '

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --manifest-path crates/python/Cargo.toml --target-dir target/wheel --out dist
      - name: Compile with the wheel
        run: |
          pip install dist/*.whl
          tensmith inspect demo/digits.onnx
          python -c 'import tensmith; tensmith.compile("demo/digits.onnx", target="wasm", quantize="int8").save("out")'
      - name: Run a model with the wheel
        if: runner.os == 'Linux'
        run: python examples/python/digits.py demo out

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: [source, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum tensmith-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes tensmith-* SHA256SUMS
