name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib
      - run: cargo test --locked

  packages:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python3 -m venv ~/zig && ~/zig/bin/pip install ziglang==0.15.2 cargo-zigbuild==0.24.1
      - run: PATH=~/zig/bin:$PATH cross/build
      - run: gh release create "$GITHUB_REF_NAME" target/dist/*.deb --draft --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
