"""A throwaway NATS operator, as `nsc` would make it, for a server that wants a creds file."""

import base64
import json
import os
import time

import nkeys

_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def operator_mode():
    """A server's configuration, and the text of a creds file that it accepts."""
    operator, user = _key(nkeys.PREFIX_BYTE_OPERATOR), _key(nkeys.PREFIX_BYTE_USER)
    system, account = _key(nkeys.PREFIX_BYTE_ACCOUNT), _key(nkeys.PREFIX_BYTE_ACCOUNT)
    plain = _UNLIMITED | {"imports": -1, "exports": -1, "wildcards": True, "conn": -1}
    storage = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        _public(system): _token(operator, system, type="account", limits=plain),
        _public(account): _token(operator, account, type="account", limits=plain | storage),
    }
    config = f"""
        operator: "{_token(operator, operator, type="operator")}"
        system_account: "{_public(system)}"
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    blocks = {
        "NATS USER JWT": _token(account, user, type="user", **_UNLIMITED),
        "USER NKEY SEED": user.seed.decode(),
    }
    return config, "\n".join(
        f"-----BEGIN {name}-----\n{text}\n------END {name}------\n" for name, text in blocks.items()
    )


def _key(kind):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def _public(key):
    return key.public_key.decode()


def _token(issuer, subject, **claims):
    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iat": int(time.time()), "iss": _public(issuer), "sub": _public(subject)}
    parts = (header, body | {"name": "test", "nats": claims | {"version": 2}})
    signed = ".".join(_spell(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{_spell(issuer.sign(signed.encode()))}"


def _spell(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
