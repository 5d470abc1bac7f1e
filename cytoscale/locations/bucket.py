"""Reaching a bucket. Credentials come from each process's environment, and never travel."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any

from cytoscale.errors import InputError, StoreError

# Each way to sign, in the order in which obstore tries them. With none that is whole, it would
# ask the cloud's metadata address, and elsewhere hang.
CREDENTIAL_SETS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
ENDPOINTS = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
ADDRESS = r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[\w./~%-]*)?"
RETRIES = {"max_retries": 10, "backoff": {"max_backoff": timedelta(seconds=3)}}
SILENT_SECONDS = 30.0  # after which a transfer counts as stalled
RESEND_SECONDS = 80  # about as long as RETRIES last on a link that is cut
SLOWEST_UPLOAD = 20_000  # bytes a second: what each of six threads gets of 1 Mbit/s
NO_LIMIT = timedelta(days=365)  # obstore's limit on a whole request cannot be turned off
INSTALL = "needs obstore 0.11 or later. Install it with: pip install --upgrade obstore"

# What servers say, in an error's text, of the causes that have a cure of their own.
WRONG_REGION = (
    "redirect without LOCATION|"
    "<Code>(AuthorizationHeaderMalformed|IllegalLocationConstraintException|InvalidRegion)<"
)
STALE_TOKEN = "<Code>(ExpiredToken|ExpiredTokenException|InvalidToken|InvalidTokenId)<"
WRONG_CLOCK = "<Code>RequestTimeTooSkewed<"
TIMED_OUT = "TimedOut|timed out"


@contextmanager
def request(name: str, url: str, sending: int = 0) -> Iterator[Any]:
    """Yield a bucket, and put its failures in our own words: a server's can quote credentials.

    `sending` is the most bytes that one request will carry.
    """
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    try:
        yield _bucket(name, settings, _read_timeout(sending))
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object or bucket", url) from None
    except ValueError as error:
        if "Invalid key: read_timeout" in str(error):
            raise InputError(f"s3://{name} {INSTALL}") from None
        raise InputError(
            f"{url!a}, or a key below it, has a character that S3 paths cannot hold. Rename it."
        ) from None
    except Exception as error:
        if not isinstance(error, OSError) and "obstore" not in type(error).__module__:
            raise
        raise _translated(error, name, url) from None


def resending(send: Callable[[Any], None], argument: Any) -> None:
    """Repeat a deletion or a conditional write that stalls, as obstore does all other requests."""
    deadline = time.monotonic() + RESEND_SECONDS
    while True:
        try:
            send(argument)
        except StalledError:
            if time.monotonic() > deadline:
                raise
        else:
            return


def _read_timeout(sending: int) -> timedelta:
    """Return how long a server may be silent, which it is until an upload has all arrived."""
    # Rounded up to a power of two, so that a few clients, and their connections, serve all sizes.
    doublings = int(sending / SLOWEST_UPLOAD / SILENT_SECONDS).bit_length()
    return timedelta(seconds=SILENT_SECONDS * 2**doublings)


@lru_cache(maxsize=32)
def _bucket(name: str, settings: tuple[tuple[str, str], ...], read_timeout: timedelta) -> Any:
    try:
        from obstore.store import S3Store
    except ImportError:
        raise InputError(f"s3://{name} {INSTALL}") from None
    _check_credentials(name, dict(settings))
    _check_values(dict(settings))
    is_http = any(key in ENDPOINTS and url.startswith("http:") for key, url in settings)
    client = {"allow_http": is_http, "timeout": NO_LIMIT, "read_timeout": read_timeout}
    options: Any = {"retry_config": RETRIES, "client_options": client}
    return S3Store(name, **options)


def _check_credentials(name: str, given: dict[str, str]) -> None:
    """Refuse unless the first set of credentials that has any variable set has them all."""
    if given.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true"):
        return
    # Other programs read a role's name too, so by itself it chooses no set.
    set_names = given.keys() - {"AWS_ROLE_ARN"}
    partly_set = next((keys for keys in CREDENTIAL_SETS if set_names.intersection(keys)), None)
    if partly_set is None:
        raise InputError(
            f"There are no credentials for s3://{name}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket."
        )
    if missing := [key for key in partly_set if not given.get(key)]:
        raise InputError(
            f"There are no credentials for s3://{name}, as {missing[0]} has no value. "
            f"Set {' and '.join(partly_set)}. To sign in another way, unset what is set of these."
        )


def _check_values(given: dict[str, str]) -> None:
    """Refuse what obstore would crash on. No value is shown: any may be a secret."""
    for key, value in given.items():
        in_header = re.search("KEY_ID|SESSION_TOKEN|REGION", key)
        if re.search("[^!-~]" if in_header else "[\r\n]$", value):
            raise InputError(
                f"{key} holds a space, a line break or a character that is not ASCII. Set it again."
            )
        if key in ENDPOINTS and not re.fullmatch(ADDRESS, value, re.ASCII):
            raise InputError(f"{key} must be like https://HOST:PORT. Correct it, or unset it.")


class RefusedError(StoreError):
    """The server refused a request, and gave no reason that has a cure of its own."""


class StalledError(StoreError):
    """A request got no answer in time, and may or may not have been carried out."""


def _translated(error: Exception, name: str, url: str) -> Exception:
    kind = type(error).__name__
    text = str(error)
    if kind in ("AlreadyExistsError", "PreconditionError"):
        return FileExistsError(errno.EEXIST, "Changed by another process", url)
    if kind == "InvalidPathError":
        return InputError(f"A key below {url} holds // or a control character. Rename it.")
    if re.search(WRONG_REGION, text):
        region = re.search(r"<Region>([a-z]{2}(-[a-z]+)+-\d)</Region>", text)
        cure = region[1] if region else "the bucket's region"
        return StoreError(f"The bucket {name!r} is in another region. Set AWS_REGION to {cure}.")
    if re.search(STALE_TOKEN, text):
        return StoreError(
            f"The session token for {url} has expired, or is not valid. Sign in again and set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN anew, then run this "
            "again. Finished work is kept."
        )
    if re.search(WRONG_CLOCK, text):
        return StoreError(f"S3 refused {url}, as this machine's clock is wrong. Set the clock.")

    status = re.search(r"status code: (\d{3})", text)
    code = status[1] if status else ""
    if code == "404":
        return StoreError(f"There is no bucket {name!r}. Check {url}, or create the bucket.")
    if code in ("401", "403") or "Denied" in kind:
        return RefusedError(
            f"S3 refused access to {url}. Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
            "the bucket's permissions."
        )
    cause = f"answered with status {code}" if code else "could not be reached, or fell silent,"
    failure = StoreError
    if code == "400":
        failure = RefusedError
    elif not code and re.search(TIMED_OUT, text):
        failure = StalledError
    return failure(
        f"S3 {cause} for {url}. Check the server, AWS_ENDPOINT_URL, AWS_REGION and the "
        "credentials, then run this again. Finished work is kept."
    )
