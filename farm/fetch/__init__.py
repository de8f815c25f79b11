"""Downloads, archives and conda packages, through the user's mirrors, proxies and certificates."""
