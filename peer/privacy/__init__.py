"""The one gate through which anything computed from samples leaves a peer. See docs/privacy.md."""
