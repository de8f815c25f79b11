"""The object cache. An object is taken from it only if all that its compiler looked at is unchanged."""
