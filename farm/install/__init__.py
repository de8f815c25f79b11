"""Find the wheels that fit a machine, choose among them and install them."""
