name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      matrix:
        python: &pythons ["3.10", "3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v6
      - name: Make room for the image and torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      # Torch's own wheels come from this image: manylinux_2_28, with the CUDA toolkit.
      - name: Build
        env:
          VERSION: ${{ matrix.python }}
        run: |
          docker run --rm --volume "$PWD:/poolgrad" --workdir /poolgrad \
            --env "TAG=cp${VERSION/./}" --env MAX_JOBS=2 --env AUDITWHEEL_PLAT=manylinux_2_28_x86_64 \
            pytorch/manylinux2_28-builder:cuda13.0 bash -ec '
              export PATH="/opt/python/$TAG-$TAG/bin:$PATH"
              pip install --no-cache-dir "torch<2.15" ninja "setuptools>=77" auditwheel patchelf
              tools/build_wheel.sh'
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error

  check:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        python: *pythons
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Make room for several builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - uses: actions/download-artifact@v8
        with:
          name: wheel-${{ matrix.python }}
          path: dist
      - run: tools/check_wheel.sh dist/*.whl

  attach:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Attach the wheels to a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag dist/*.whl
