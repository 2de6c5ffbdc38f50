"""The one way from a model and its options to something that runs."""
