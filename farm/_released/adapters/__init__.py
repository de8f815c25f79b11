"""Released functions and classes that no longer have an equal, written in terms of today's."""
