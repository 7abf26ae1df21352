# A tag such as v1.2.3 publishes the package and the control plane's image, both at that version.
name: Release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}
jobs:
  package:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build, and refuse a tag that is not the package's version
        run: |
          pipx run build
          test -f "dist/modelyard-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}
  image:
    needs: package
    runs-on: ubuntu-latest
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - env: {TOKEN: "${{ github.token }}"}
        run: |
          version=${GITHUB_REF_NAME#v}
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$version"
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "modelyard $version"
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker push "$image"
  publish:
    needs: image  # last, since a package's version can never be used again
    runs-on: ubuntu-latest
    environment: release
    permissions: {id-token: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - uses: pypa/gh-action-pypi-publish@release/v1
