"""Who the members are, with their keys, addresses and rights: signed entries that converge."""
