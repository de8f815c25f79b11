"""A tag is a claim. The gate makes a wheel state it, and proves it."""
