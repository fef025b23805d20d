"""A site is data: one TOML file that describes a cluster."""
