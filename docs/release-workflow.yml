# Copy to .github/workflows/release.yml. It expects your recipes in conf/recipe/, and a requirements.txt that pins
# edgebake with the extras that they need: `tflite` for ONNX files, `torch` for PyTorch, `onnx` for SavedModel and PB.
name: Check and release models

on:
  pull_request:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RECIPES: detector,classifier
  EDGEBAKE_CACHE: ${{ github.workspace }}/.edgebake-cache

jobs:
  # Recipes are code. Keep this job on `pull_request`, where a fork's code gets no secret and cannot write.
  pull-request:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - &checkout
        uses: actions/checkout@v5
        with:
          lfs: true
          persist-credentials: false

      - &python
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip

      - &install
        run: pip install -r requirements.txt

      # A run can restore only its own caches and the default branch's. To start warm, also run
      # `edgebake build` on the default branch, with this same step.
      - &store
        name: Restore the store
        uses: actions/cache@v4
        with:
          path: ${{ env.EDGEBAKE_CACHE }}
          key: edgebake-${{ runner.os }}-${{ github.sha }}
          restore-keys: edgebake-${{ runner.os }}-

      - &compiler
        name: Install the Edge TPU compiler
        run: edgebake install edgetpu-compiler

      # Goes down from the highest version, or from the tag that is being released, and takes each name's first bundle.
      # So a hotfix 1.9.1 gets 1.9.0 and not 1.10.0, and a new recipe gets none.
      - &baselines
        name: Fetch each recipe's baseline
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir -p previous
          tags=$(gh release list --exclude-drafts --exclude-pre-releases --limit 1000 --json tagName --jq '.[].tagName')
          own=""
          if [ "$GITHUB_REF_TYPE" = tag ]; then own=$GITHUB_REF_NAME; fi
          # With ~ for -, sort puts v2.0.0-rc1 below v2.0.0.
          lower=$(printf '%s\n' "$tags" "$own" | tr - '~' | sort -uV | tr '~' - |
            awk -v own="$own" 'NF && $0 == own { past = 1 } NF && !past' | tac)
          found=","
          for tag in $lower; do
            assets=$(gh release view "$tag" --json assets --jq '.assets[].name')
            for asset in $assets; do
              name=${asset%"-$tag.tar.gz.sha256"}
              if [[ $name != "$asset" && $found != *",$name,"* ]]; then
                gh release download "$tag" --pattern "${asset%.sha256}" --pattern "$asset" --dir previous
                found+="$name,"
              fi
            done
            for recipe in ${RECIPES//,/ }; do
              [[ $found == *",$recipe,"* ]] || continue 2
            done
            break
          done

      - name: Build, and compare with the baseline
        run: |
          status=0
          for recipe in ${RECIPES//,/ }; do
            edgebake build --config-dir conf "recipe=$recipe" "out=dist/$recipe" baseline=previous \
              --junit "reports/$recipe.xml" --summary "$GITHUB_STEP_SUMMARY" || status=$?
          done
          exit "$status"

      # report.html shows evaluation pictures. Add it here only if all who can read this repository may see them.
      - &reports
        name: Keep the checks and the logs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: |
            reports/
            dist/**/logs/*.log

      - &prune
        name: Prune the store before it is saved
        run: edgebake cache prune --max-size 4GB

  release:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
    steps:
      - *checkout
      - *python
      - *install
      - *store
      - *compiler
      - *baselines

      - name: Date the archives by the commit
        run: echo "SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)" >> "$GITHUB_ENV"

      - name: Release
        run: >-
          edgebake release --config-dir conf "recipe=$RECIPES" "release.version=$GITHUB_REF_NAME"
          baseline=previous --junit reports/release.xml --summary "$GITHUB_STEP_SUMMARY"

      - name: Verify the archives
        run: |
          for archive in dist/release/*.tar.gz; do
            edgebake verify "$archive" --junit "reports/$(basename "$archive").xml" --summary "$GITHUB_STEP_SUMMARY"
          done

      - name: Upload the archives
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/release/*.tar.gz* --verify-tag --generate-notes

      - *reports
      - *prune
