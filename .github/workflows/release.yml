# Builds a release from a tag such as v0.1.0, and publishes it to each destination whose repository
# variable is set. docs/releasing.md lists the variables and the secrets.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

concurrency: ${{ github.workflow }}-${{ github.ref }}

defaults:
  run:
    shell: bash

# The jobs that build hold no secret, and those that publish run none of the checkout's code.
jobs:
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # The toolchain would otherwise build for the runner's own glibc.
      CONDA_OVERRIDE_GLIBC: "2.34"
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Build
        run: ./dev package --tag="$GITHUB_REF_NAME" --image-repository="$IMAGE_REPOSITORY"
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index build/package/kiln_server-*.whl
          "$RUNNER_TEMP/venv/bin/kiln-server" --check --models deploy/models
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: package
          path: build/package
          if-no-files-found: error

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Build
        run: docker build --file deploy/Dockerfile --tag kiln .
      - name: Try the image
        run: |
          docker run --rm --read-only kiln --check
          docker save --output image.tar kiln
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: image
          path: image.tar
          if-no-files-found: error

  publish-files:
    if: vars.PUBLISH_GITHUB_RELEASE == 'true'
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: package
      - name: Publish
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." ./*

  publish-wheels:
    if: vars.PYTHON_INDEX_URL != ''
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: package
      - name: Publish
        env:
          TWINE_REPOSITORY_URL: ${{ vars.PYTHON_INDEX_URL }}
          TWINE_USERNAME: ${{ vars.PYTHON_INDEX_USERNAME || '__token__' }}
          TWINE_PASSWORD: ${{ secrets.PYTHON_INDEX_PASSWORD }}
        run: pipx run twine==6.2.0 upload --non-interactive ./*.whl

  publish-image:
    if: vars.IMAGE_REPOSITORY != ''
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: image
      - name: Publish
        env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          USERNAME: ${{ vars.IMAGE_USERNAME }}
          PASSWORD: ${{ secrets.IMAGE_PASSWORD }}
        run: |
          docker login --username "$USERNAME" --password-stdin "${REPOSITORY%%/*}" <<<"$PASSWORD"
          docker load --input image.tar
          docker tag kiln "$REPOSITORY:${GITHUB_REF_NAME#v}"
          docker push "$REPOSITORY:${GITHUB_REF_NAME#v}"

  publish-chart:
    if: vars.CHART_REPOSITORY != ''
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: package
      - name: Publish
        env:
          REPOSITORY: ${{ vars.CHART_REPOSITORY }}
          USERNAME: ${{ vars.CHART_USERNAME }}
          PASSWORD: ${{ secrets.CHART_PASSWORD }}
        run: |
          helm registry login --username "$USERNAME" --password-stdin "${REPOSITORY%%/*}" <<<"$PASSWORD"
          helm push kiln-*.tgz "oci://$REPOSITORY"
