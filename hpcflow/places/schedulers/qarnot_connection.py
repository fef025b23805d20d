"""The way to Qarnot's API and storage, and what each of their failures means."""

import configparser
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

from hpcflow.findings import HpcflowError, InputError
from hpcflow.places.provider import Result, Unavailable, patiently
from hpcflow.places.schedulers.qarnot_request import PASSWORD

TOKEN, _CONFIG = "QARNOT_CLIENT_TOKEN", "~/.config/qarnot.conf"
_TIMEOUT_SECONDS = 60
_LONGEST_MESSAGE = 2000  # A proxy's refusal is a whole web page.
# botocore reads an empty reply as an empty folder, an empty file or a finished upload.
_IN_EVERY_REPLY = {"ListObjectsV2": "IsTruncated"} | dict.fromkeys(
    ("GetObject", "PutObject", "UploadPart", "CompleteMultipartUpload"), "ETag"
)
_STORAGE_FIXES = {
    "NoSuchBucket": f"check that {TOKEN} belongs to the account that started the job",
    "QuotaExceeded": "delete old runs and data from the bucket, in Qarnot's console",
    "TooManyBuckets": "delete a bucket in Qarnot's console, or name one of yours as cloud.bucket in a site file",
}


class Refused(HpcflowError):
    """Qarnot has answered, with a no. `status` is HTTP's, or the storage's own name for it."""

    def __init__(self, status: int | str, message: str, fix: str) -> None:
        super().__init__("cloud", message, fix)
        self.status = status


def connect() -> "Connection":
    """Making one takes two requests, and whoever follows a job asks every few seconds."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith("QARNOT_") or item[0] == PASSWORD)
    return _kept(*_settings(), tuple(variables))


@functools.lru_cache(maxsize=1)
def _kept(token: str, config: str | None, _variables: object) -> "Connection":
    return Connection(token, config)


class Connection:
    def __init__(self, token: str, config: str | None) -> None:
        try:
            import qarnot
        except ImportError:
            fix = "in hpcflow's clone: pip install '.[qarnot]'"
            raise HpcflowError("cloud", "Qarnot's SDK is not installed", fix) from None
        self._secrets = {token: "TOKEN", os.environ.get(PASSWORD, "").strip(): "PASSWORD"}
        check_reply = self._check_reply

        class Checked(qarnot.Connection):  # type: ignore[misc]
            def _get(self, url: str, **details: Any) -> Any:
                """The first is made by the constructor, which leaves no other place for this."""
                self._http.hooks["response"] = [check_reply]
                self._http.headers["Authorization"] = token
                self.timeout: int = self.timeout or _TIMEOUT_SECONDS
                return super()._get(url, **details)

        # The SDK would repeat a submission whose reply was lost, so all repeating is done here.
        settings = {"client_token": token, "retry_count": 0, "logger": logging.getLogger("hpcflow.qarnot")}
        self.api: Any = self.ask(lambda: Checked(config, **settings))
        self.storage: Any = self.api.s3client
        self.storage.meta.events.register("after-call.s3", _check_stored)

    def ask(self, action: Callable[[], Result]) -> Result:
        return patiently(lambda: self.once(action))

    def once(self, action: Callable[[], Result]) -> Result:
        import botocore.exceptions
        import requests
        from boto3.exceptions import Boto3Error

        try:
            return action()
        except (requests.RequestException, botocore.exceptions.BotoCoreError) as failure:
            raise Unavailable(f"Qarnot's answer could not be read ({type(failure).__name__})") from None
        except (botocore.exceptions.ClientError, Boto3Error) as failure:
            raise self._of_storage(failure) from None
        except (ValueError, KeyError, TypeError, AttributeError) as failure:  # The SDK reads replies without checks.
            raise Unavailable(f"Qarnot's reply was empty or cut short ({self.said(repr(failure))})") from None

    def said(self, text: object) -> str:
        words = str(text)
        for secret, name in self._secrets.items():
            words = words.replace(secret, name) if secret else words
        return words

    def _check_reply(self, reply: Any, **_: Any) -> None:
        """The SDK's own exceptions have no status, and it calls nearly every 403 a bad token."""
        if reply.ok:
            return
        status, words = reply.status_code, self.said(_message_of(reply))[:_LONGEST_MESSAGE]
        if status in (408, 429) or status >= 500:
            wait = reply.headers.get("Retry-After", "")
            raise Unavailable(f"Qarnot is busy or down: {words}", int(wait) if wait.isdecimal() else 0)
        if status == 401:
            message = f"Qarnot refused the token, which may have expired: {words}"
            raise Refused(status, message, f"create a new token, and set {TOKEN}")
        if status == 402 and "hardware constraint" not in words:
            message = f"the Qarnot account has too little credit: {words}"
            raise Refused(status, message, "add credit, and repeat the command")
        fix = "see its console"
        if "maximum number" in words.lower():
            fix = "delete finished tasks and pools in Qarnot's console"
        elif "profile" in words.lower():
            fix = "name a profile that your account has, as cloud.profile or cloud.gpu_profile in a site file"
        raise Refused(status, f"Qarnot refused: {words}", fix)

    def _of_storage(self, failure: Exception) -> HpcflowError:
        reply = getattr(failure, "response", None) or getattr(failure.__context__, "response", {})  # of an upload
        status, code = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 503), reply.get("Error", {}).get("Code")
        if status in (408, 429) or status >= 500:
            return Unavailable(f"Qarnot's storage is busy or down: {self.said(failure)}")
        fix = _STORAGE_FIXES.get(code, f"check {TOKEN}, and the storage's quota in Qarnot's console")
        return Refused(code, f"Qarnot's storage refused: {self.said(failure)}", fix)


def _settings() -> tuple[str, str | None]:
    """The token, and the file that it came from, which may also name the service."""
    token, path = os.environ.get(TOKEN, "").strip(), os.path.expanduser(_CONFIG)
    source = None if token else path
    if source:
        config = configparser.ConfigParser(interpolation=None)
        try:
            config.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):  # Its message would show the line, with the token.
            fix = "save it as UTF-8 without a BOM, with the line [client] and then token=YOURS"
            raise InputError("cloud", f"{_CONFIG} cannot be read", fix) from None
        token = config.get("client", "token", fallback=config.get("client", "auth", fallback=""))
    if not token:
        raise InputError("cloud", "there is no token for Qarnot", f"export {TOKEN}, or put it in {_CONFIG}")
    return token, source


def _message_of(reply: Any) -> str:
    try:
        body = reply.json()
        return str(body.get("message") or body.get("error") or reply.text)
    except (ValueError, AttributeError):
        return str(reply.text.strip() or f"{reply.status_code} {reply.reason}")


def _check_stored(http_response: Any, parsed: dict[str, Any], model: Any, **_: Any) -> None:
    if http_response.status_code < 300 and _IN_EVERY_REPLY.get(model.name, "ResponseMetadata") not in parsed:
        raise Unavailable(f"Qarnot's storage gave an empty reply to {model.name}")
