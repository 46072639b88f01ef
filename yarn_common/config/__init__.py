"""The one configuration model, and the loaders that fill it from XML and YAML."""
