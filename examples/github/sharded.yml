# Copy to .github/workflows/. Replace OWNER and REF with where you get pytest-modeleval, and name your model.
# Shards travel as artifacts, which hold the answer keys.
name: modeleval, sharded

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: OWNER/pytest-modeleval@REF
        with:
          model: HuggingFaceTB/SmolLM2-135M-Instruct
          baseline: runs/base
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          name: shard
          upload: true

  gate:
    needs: shard
    # A required check that is skipped counts as passed, so this job runs whatever became of the shards.
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: shards
      - uses: OWNER/pytest-modeleval@REF
        with:
          merge: shards
          extras: ""
      - name: Fail if a shard's job did
        if: needs.shard.result != 'success'
        run: exit 1
