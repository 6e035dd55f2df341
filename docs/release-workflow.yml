# Copy to .github/workflows/release.yml. It expects your recipes in conf/recipe/, and a requirements.txt that pins
# edgebake with the extras that they need: `tflite` for ONNX files, `torch` for PyTorch, `onnx` for SavedModel and PB.
name: Release models

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      RECIPES: detector,classifier
      EDGEBAKE_CACHE: ${{ github.workspace }}/.edgebake-cache
      BASELINE: "null"
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip

      - run: pip install -r requirements.txt

      # A tag's run can restore only its own caches and the default branch's. To start warm, also run
      # `edgebake build` on the default branch, with this same step.
      - name: Restore the store
        uses: actions/cache@v4
        with:
          path: ${{ env.EDGEBAKE_CACHE }}
          key: edgebake-${{ runner.os }}-${{ github.sha }}
          restore-keys: edgebake-${{ runner.os }}-

      - name: Install the Edge TPU compiler
        run: edgebake install edgetpu-compiler

      # A release from before edgebake, or of other files, has no bundle to compare with.
      - name: Fetch the previous release, if it has bundles
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=$(gh release list --exclude-drafts --exclude-pre-releases --limit 1 --json tagName --jq '.[].tagName')
          [ -n "$tag" ] || exit 0
          assets=$(gh release view "$tag" --json assets --jq '.assets[].name')
          for recipe in ${RECIPES//,/ }; do
            if ! grep -q "^$recipe-.*\.tar\.gz\.sha256$" <<< "$assets"; then
              echo "::warning::$tag has no bundle of $recipe, so this release has no baseline."
              exit 0
            fi
          done
          gh release download "$tag" --pattern '*.tar.gz*' --dir previous
          echo "BASELINE=previous" >> "$GITHUB_ENV"

      - name: Date the archives by the commit
        run: echo "SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)" >> "$GITHUB_ENV"

      - name: Release
        run: >-
          edgebake release --config-dir conf "recipe=$RECIPES" "release.version=$GITHUB_REF_NAME"
          "baseline=$BASELINE" --junit reports/release.xml --summary "$GITHUB_STEP_SUMMARY"

      - name: Verify the archives
        run: |
          for archive in dist/release/*.tar.gz; do
            edgebake verify "$archive" --junit "reports/$(basename "$archive").xml" --summary "$GITHUB_STEP_SUMMARY"
          done

      - name: Upload the archives
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/release/*.tar.gz* --verify-tag --generate-notes

      # report.html shows evaluation pictures. Add it here only if all who can read this repository may see them.
      - name: Keep the checks and the logs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: |
            reports/
            dist/**/logs/*.log

      - name: Prune the store before it is saved
        run: edgebake cache prune --max-size 4GB
