"""The options that name a signing key, and the public keys to verify against."""

import os
from pathlib import Path
from typing import Annotated

from farm.cli.options import option
from farm.system import signing


def _use_signing_key(file: Path | None) -> Path | None:
    """Through the environment, the key's name also reaches a worker's tasks and a farm's workers."""
    if file:
        os.environ[signing.KEY_VARIABLE] = str(file.expanduser().absolute())
        signing.signer()  # a wrong key is to fail now, and not after hours of compiling
    return file


SigningKey = Annotated[
    Path | None,
    option(
        "signing-key",
        "Sign each wheel's record of how it was built with the private key in this PEM file.",
        "FILE",
        callback=_use_signing_key,
    ),
]
PublicKey = Annotated[
    list[Path] | None,
    option(
        "public-key",
        "Refuse a wheel or a kernel pack that the key in this PEM file has not signed. "
        "Repeat it to allow several keys.",
        "FILE",
    ),
]
