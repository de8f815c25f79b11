"""From a source to a raw wheel: the compiler wrapper, job slots and the object cache."""
