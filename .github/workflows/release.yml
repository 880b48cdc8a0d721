name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

jobs:
  test:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  # This runs the dependencies' build scripts, so it may write nowhere.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Debian 12's glibc is the oldest that the binary needs, and the one in the image.
    container: rust:1.95-bookworm
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          package-manager-cache: false
      - name: Check the tag, and point the chart at this repository's image
        shell: bash
        run: |
          version=${GITHUB_REF_NAME#v} image=ghcr.io/${GITHUB_REPOSITORY,,}
          for place in Cargo.toml:'version =' deploy/chart/Chart.yaml:{version,appVersion}:; do
            stated=$(sed -n "s/^${place#*:} *//p" "${place%%:*}" | tr -d '"')
            if [ "$stated" != "$version" ]; then
              echo "::error::the tag says $version, but ${place%%:*} says $stated"
              exit 1
            fi
          done
          sed -i "/^image:/,/^[a-z]/s|^  repository: .*|  repository: $image|" deploy/chart/values.yaml
          grep -Fx "  repository: $image" deploy/chart/values.yaml
          {
            echo "VERSION=$version"
            echo "IMAGE=$image"
            echo "SOURCE_DATE_EPOCH=$(git -c safe.directory="$PWD" log -1 --format=%ct)"
          } >>"$GITHUB_ENV"
      - name: Build
        run: |
          (cd web && npm ci --no-audit --no-fund && npm run build)
          cargo build --locked --release --bin roadstead
      - name: Pack
        env:
          IMAGE_SOURCE: ${{ github.server_url }}/${{ github.repository }}
          IMAGE_REVISION: ${{ github.sha }}
        run: |
          scripts/image.sh target/release/roadstead "target/dist/roadstead-$VERSION-image.tar" "$IMAGE:$VERSION"
          scripts/archive.sh target/release/roadstead target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: dist
      - name: Package the chart
        run: |
          tar --extract --strip-components=1 --file dist/roadstead-*-linux-x86_64.tar.gz
          helm package deploy/chart --destination dist
          (cd dist && sha256sum roadstead-* >SHA256SUMS)
      - name: Push the image
        run: |
          version=${GITHUB_REF_NAME#v} image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker load --input "dist/roadstead-$version-image.tar"
          docker run --rm --read-only --network none "$image:$version" --version
          docker push "$image:$version"
      - name: Publish the release
        run: |
          case $GITHUB_REF_NAME in *-*) early=true ;; *) early=false ;; esac
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$early" dist/*
