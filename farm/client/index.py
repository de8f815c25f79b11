"""The wheels that an index offers, through its JSON API."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

import requests
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, Field, ValidationError, field_validator

from farm.client.versions import parse_requirements
from farm.combos.claims import Claims
from farm.errors import BadInput, FarmError

MAX_ANSWER_BYTES = 64 * 1024 * 1024
TOKEN_VARIABLE = "WHEELFARM_TOKEN"
_PATIENCE = (10, 60)
T = TypeVar("T", bound=BaseModel)


class Offer(BaseModel):
    filename: str = Field(pattern=r"^[\w.+!-]+\.whl$")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    size: int
    evidence: str
    url: str = ""
    """Relative to the index's root. A wheel built here has none."""
    yanked: bool | str | None = False
    modules: tuple[str, ...] = ()
    requires_dist: tuple[str, ...] = ()
    requires_python: str | None = None

    @field_validator("filename")
    @classmethod
    def _is_a_wheel(cls, filename: str) -> str:
        parse_wheel_filename(filename)
        return filename

    @cached_property
    def name(self) -> str:
        return parse_wheel_filename(self.filename)[0]

    @cached_property
    def version(self) -> Version:
        return parse_wheel_filename(self.filename)[1]

    @cached_property
    def revision(self) -> int:
        return next(iter(parse_wheel_filename(self.filename)[2]), 0)  # type: ignore[return-value]

    @cached_property
    def claims(self) -> Claims:
        claims = Claims.of(self.version, parse_requirements(self.requires_dist))
        return replace(claims, platforms=parse_wheel_filename(self.filename)[3])

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    def lists(self, module: str) -> bool:
        """By that name, or as a part of a dotted one."""
        return any(module in (each, *each.split(".")) for each in self.modules)


class _Package(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9-]+$")
    modules: tuple[str, ...] = ()
    wheels: list[Offer] = []


class _Listing(BaseModel):
    packages: list[_Package]


class Index:
    def __init__(self, url: str) -> None:
        """The token is split off at once, so that no message can hold it."""
        parts, self.root = _split(url.strip())
        self._session = requests.Session()
        if parts.username or parts.password:
            self._session.auth = (unquote(parts.username or ""), unquote(parts.password or ""))
        self._offers: dict[str, list[Offer]] = {}

    @property
    def needs_token(self) -> bool:
        return self._session.auth is not None

    def address(self, path: str = "") -> str:
        """For a requirements file, where a variable stands for the token."""
        return (self.root + path).replace(
            "://", f"://token:${{{TOKEN_VARIABLE}}}@" if self.needs_token else "://"
        )

    def word(self, path: str = "") -> str:
        """The same for a shell."""
        return f'"{self.address(path)}"' if self.needs_token or "[" in self.root else self.address(path)

    @cached_property
    def modules(self) -> dict[str, tuple[str, ...]]:
        """Each package that the index knows, with its modules."""
        return {package.name: package.modules for package in self._ask("api/v1/packages", _Listing).packages}

    def offers(self, name: str) -> list[Offer]:
        if name in self.modules and name not in self._offers:
            wheels = self._ask(f"api/v1/packages/{name}", _Package).wheels
            self._offers[name] = [wheel for wheel in wheels if wheel.name == name]
        return self._offers.get(name, [])

    def download(self, offer: Offer, to: Path) -> None:
        seen = hashlib.sha256()
        with to.open("wb") as file:
            for block in self._stream(offer.url, offer.size):
                seen.update(block)
                file.write(block)
        if seen.hexdigest() != offer.sha256:
            raise FarmError(
                f"{offer.filename} from {self.root} does not match its hash, so nothing was installed. "
                "Try again, and if it stays so, tell whoever runs the index."
            )

    def _ask(self, path: str, model: type[T]) -> T:
        try:
            return model.model_validate_json(b"".join(self._stream(path, MAX_ANSWER_BYTES)))
        except ValidationError:
            raise FarmError(
                f"{self.root}/{path} is not a wheelfarm index's answer. Give --index its root."
            ) from None

    def _stream(self, path: str, limit: int) -> Iterator[bytes]:
        url, size = f"{self.root}/{path}", 0
        try:
            with self._session.get(url, stream=True, timeout=_PATIENCE) as response:
                if not response.ok:
                    raise FarmError(
                        f"{url} answered {response.status_code}. {self._advice(response.status_code)}"
                    )
                for block in response.iter_content(1 << 20):
                    if (size := size + len(block)) > limit:
                        raise FarmError(f"{url} is larger than the {limit} bytes that it may be.")
                    yield block
        except requests.RequestException as error:
            raise FarmError(
                f"Cannot reach {self.root}: {_cause(error)}. Check --index and the network."
            ) from None

    def _advice(self, status: int) -> str:
        if status in (401, 403):
            return (
                "The token is wrong."
                if self.needs_token
                else "Give its token, as in https://token:TOKEN@host."
            )
        return "Give --index the root of a wheelfarm index." if status == 404 else "Try again later."


def _split(url: str) -> tuple[SplitResult, str]:
    """The address, and its root without the token. A malformed one is not repeated, for the same reason."""
    malformed = BadInput(
        "--index is not the address of an index, such as https://example.org/wheels. "
        "In a token, write / as %2F, # as %23 and ? as %3F."
    )
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, _ = parts.netloc.rpartition("@")[2], parts.port
    except ValueError:
        raise malformed from None
    # People paste the address that they gave to pip.
    place = host + re.sub(r"/(simple(/[^/]+)?|whl/(cu|rocm)\d.*)$", "", parts.path.rstrip("/"))
    is_plain = re.fullmatch(r"[\w.:\[\]-]+(/[\w.~%+/-]*)?", place) and "@" not in parts.query + parts.fragment
    if parts.scheme not in ("http", "https") or not is_plain:
        raise malformed
    if "://" not in url and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise BadInput(f"--index needs its scheme. Write https://{place}, or http:// if it has no TLS.")
    return parts, f"{parts.scheme}://{place}"


def _cause(error: BaseException) -> str:
    """requests wraps the system's own few words in four layers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
