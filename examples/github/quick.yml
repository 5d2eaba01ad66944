# Copy to .github/workflows/. Replace OWNER and REF with where you get pytest-modeleval, and name your model.
name: modeleval, quick by day and full at night

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  # For the comment.
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-24.04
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
          # A pull request passes once a drop of 2 points is ruled out. 0 runs every item.
          quick: ${{ github.event_name == 'pull_request' && '0.02' || '0' }}
          comment: true
