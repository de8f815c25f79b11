"""The user's side: probe a machine, diagnose it, and install the wheels that fit it."""
