"""What a build script runs in place of its compilers, and how wheelfarm rewrites each command."""
