# Publishes the site on GitHub Pages. In the repository's settings, set the source of Pages to
# "GitHub Actions". Then run it from the Actions tab, or add `push: {branches: [main]}` under `on`.
name: site

on:
  workflow_dispatch:

permissions:
  contents: read

concurrency: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
          cache-dependency-path: data/constraints.txt
      - run: make site SITE_ARGS="--repository $GITHUB_SERVER_URL/$GITHUB_REPOSITORY --ref $GITHUB_SHA"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: output/site

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
