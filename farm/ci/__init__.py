"""The logic of the workflows in `.github/`, which only call it. docs/pull-requests.md describes them."""
