"""Tags a wheel, checks that its contents match the tag, and publishes it."""
