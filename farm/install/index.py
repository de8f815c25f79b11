"""The wheels that an index offers, through its JSON API."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

import requests
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator

from farm.combos.arch import exact_archs
from farm.combos.tag import MAX_FILENAME_LENGTH
from farm.combos.wheel_info import WheelInfo
from farm.doctor.versions import parse_requirements
from farm.errors import BadInput, FarmError
from farm.fetch.limited_http import MAX_PAGE_BYTES, OverLimit, limited_session
from farm.system import signing

MAX_ANSWER_BYTES = MAX_PAGE_BYTES
MAX_ANSWER_VALUES = 1_000_000
MAX_WHEEL_BYTES = 8 * 1024**3
TOKEN_VARIABLE = "WHEELFARM_TOKEN"
_ANSWER_TIMEOUT = 8
"""Seconds of silence. An index answers from memory."""
_DOWNLOAD_TIMEOUT = (8, 60)
"""To connect, and of silence. A wheel may have to come from a bucket first."""
T = TypeVar("T", bound=BaseModel)


class Candidate(BaseModel):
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
    archs: tuple[str, ...] = ()
    """The targets that the gate found in it, such as `sm100a`."""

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
    def claims(self) -> WheelInfo:
        claims = WheelInfo.of(self.version, parse_requirements(self.requires_dist))
        exact = claims.exact or exact_archs(self.archs)
        return replace(claims, platforms=parse_wheel_filename(self.filename)[3], exact=exact)

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    def lists(self, module: str) -> bool:
        """By that name, or as a part of a dotted one."""
        return any(module in (each, *each.split(".")) for each in self.modules)


def _with_short_filename(wheel: object) -> object:
    if isinstance(wheel, dict) and len(str(wheel.get("filename"))) > MAX_FILENAME_LENGTH:
        raise ValueError("its filename is longer than a file's name may be")
    return wheel


class _Package(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9-]+$")
    modules: tuple[str, ...] = ()
    wheels: list[Annotated[Candidate, BeforeValidator(_with_short_filename)]] = Field(
        default=[], fail_fast=True
    )


class _Listing(BaseModel):
    packages: list[_Package] = Field(fail_fast=True)


class _NotFound(FarmError):
    pass


class Index:
    def __init__(self, url: str) -> None:
        """The token is split off at once, so that no message can hold it."""
        parts, self.root = _split(url.strip())
        self._session = limited_session()
        if parts.username or parts.password:
            self._session.auth = (unquote(parts.username or ""), unquote(parts.password or ""))
        self._offers: dict[str, list[Candidate]] = {}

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

    def offers(self, name: str) -> list[Candidate]:
        if name in self.modules and name not in self._offers:
            wheels = self._ask(f"api/v1/packages/{name}", _Package).wheels
            self._offers[name] = [wheel for wheel in wheels if wheel.name == name and self._is_usable(wheel)]
        return self._offers.get(name, [])

    def _is_usable(self, wheel: Candidate) -> bool:
        """Parse now what is otherwise parsed while choosing, where nothing could name the index."""
        try:
            SpecifierSet(wheel.requires_python or "").contains("3.12")
            _ = wheel.claims
        except ValueError as error:
            if wheel.yanked:
                return False
            raise FarmError(
                f"{self.root} lists {wheel.filename} with metadata that cannot be read: {str(error)[:200]}. "
                "Ask whoever runs the index to yank it."
            ) from None
        return True

    def download(self, offer: Candidate, to: Path) -> None:
        if offer.size > MAX_WHEEL_BYTES:
            raise FarmError(f"{offer.filename} is larger than the limit of {MAX_WHEEL_BYTES >> 30} GiB.")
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

    def signature(self, offer: Candidate) -> bytes | None:
        """Its signed provenance, if it has one."""
        try:
            return b"".join(
                self._stream(f"{offer.url}.{signing.ATTACHMENT}.json", signing.MAX_ENVELOPE_BYTES)
            )
        except _NotFound:
            return None

    def _ask(self, path: str, model: type[T]) -> T:
        with self._get(path, stream=False) as response:
            content = response.content
        wrong = f"{self.root}/{path} is not a wheelfarm index's answer"
        # A parsed value takes many times the two bytes that can spell it.
        if sum(map(content.count, (b",", b"[", b"{"))) > MAX_ANSWER_VALUES:
            raise FarmError(f"{wrong}: it has more values than the limit of {MAX_ANSWER_VALUES:,}.")
        try:
            return model.model_validate_json(content)
        except ValidationError as invalid:
            raise FarmError(f"{wrong} ({_first_problem(invalid)}). Give --index its root.") from None

    def _stream(self, path: str, limit: int) -> Iterator[bytes]:
        size = 0
        with self._get(path, stream=True) as response:
            for block in response.iter_content(1 << 20):
                if (size := size + len(block)) > limit:
                    raise FarmError(f"{self.root}/{path} is larger than the {limit} bytes that it may be.")
                yield block

    @contextmanager
    def _get(self, path: str, *, stream: bool) -> Iterator[requests.Response]:
        url, timeout = f"{self.root}/{path}", _DOWNLOAD_TIMEOUT if stream else _ANSWER_TIMEOUT
        try:
            with self._session.get(url, stream=stream, timeout=timeout) as response:
                if not response.ok:
                    raise (_NotFound if response.status_code == 404 else FarmError)(
                        f"{url} answered {response.status_code}. {self._advice(response.status_code)}"
                    )
                yield response
        except OverLimit as error:
            raise FarmError(f"Gave up on {url}. {error} Check --index and the network.") from None
        except (requests.RequestException, ValueError) as error:  # the latter for a malformed redirect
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


def _first_problem(invalid: ValidationError) -> str:
    # pydantic lists all of the errors or none.
    if invalid.error_count() > 1000:
        return f"{invalid.error_count()} values are wrong"
    error = invalid.errors()[0]
    place = ".".join(map(str, error["loc"]))
    return (f"{place}: {error['msg']}" if place else error["msg"])[:300]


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
