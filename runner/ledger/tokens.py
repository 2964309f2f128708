"""Bearer tokens, and browser sessions. Each holds 256 random bits, so its plain SHA-256 is safe to store.

A session's cookie is a random key, and the ledger holds the token sealed with it, so neither alone gives
the token away. Each request unseals and checks the token, so revoking it ends its sessions.
"""

import hashlib
import secrets
from typing import Any

import sqlalchemy as sa

from runner.errors import Conflict, NotFound, Unauthorized
from runner.ledger.audit import record
from runner.ledger.database import Database, Transaction
from runner.ledger.schema import sessions, tokens
from runner.views.tokens import NewToken, Principal, Token, TokenRequest

SESSION_SECONDS = 7 * 24 * 3600

_ID_LENGTH = 12
_HOLDER = sa.select(tokens.c.name, tokens.c.role, tokens.c.repo).where(
    tokens.c.hash == sa.bindparam("hash"), tokens.c.revoked_at.is_(None)
)


def create_token(db: Database, request: TokenRequest, by: Principal) -> NewToken:
    secret = f"fd_{secrets.token_urlsafe(32)}"
    with db.write() as tx:
        row = {**request.model_dump(), "hash": _hash(secret), "created_at": tx.now, "revoked_at": None}
        tx.execute(sa.insert(tokens).values(row))
        token = _view(row)
        _audit(tx, "token_created", token, by)
    return NewToken(**token.model_dump(), token=secret)


def authenticate(db: Database, secret: str) -> Principal:
    """Read from the ledger every time, so that a revocation holds at once in every process."""
    with db.read() as tx:
        row = tx.execute(_HOLDER, {"hash": _hash(secret)}).first()
    if row is None:
        raise Unauthorized("this token is unknown or revoked; `fairdraw token create` makes one")
    return Principal(*row)


def list_tokens(db: Database, by: Principal) -> list[Token]:
    with db.read() as tx:
        return _visible(tx, by)


def revoke_token(db: Database, id_or_name: str, by: Principal) -> Token:
    """Names need not be unique, so that a token can overlap with the one that replaces it."""
    with db.write() as tx:
        tx.lock("tokens")
        live = [t for t in _visible(tx, by) if t.revoked_at is None and id_or_name in (t.id, t.name)]
        if not live:
            raise NotFound(f"no token in use has the id or name {id_or_name!r}")
        if len(live) > 1:
            ids = ", ".join(token.id for token in live)
            raise Conflict(f"{len(live)} tokens are named {id_or_name!r}; give an id: {ids}")
        [token] = live
        change = sa.update(tokens).where(tokens.c.hash.startswith(token.id)).values(revoked_at=tx.now)
        _audit(tx, "token_revoked", token, by)
        return _view(tx.execute(change.returning(tokens)).mappings().one())


def _visible(tx: Transaction, by: Principal) -> list[Token]:
    rows = tx.execute(sa.select(tokens).order_by(tokens.c.created_at)).mappings()
    return [_view(row) for row in rows if by.sees(row["repo"])]


def _audit(tx: Transaction, kind: str, token: Token, by: Principal) -> None:
    detail = {"id": token.id, "role": token.role}
    record(tx, repo=token.repo, kind=kind, subject=token.name, actor=by.name, detail=detail)


def _view(row: Any) -> Token:
    return Token.model_validate({**row, "id": row["hash"][:_ID_LENGTH]})


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def start_session(db: Database, token: str) -> str:
    key = secrets.token_urlsafe(32)
    sealed = _flip(token.encode(), key).hex()
    with db.write() as tx:
        tx.execute(sa.delete(sessions).where(sessions.c.until <= tx.now))
        tx.execute(sa.insert(sessions).values(hash=_hash(key), token=sealed, until=tx.now + SESSION_SECONDS))
    return key


def session_token(db: Database, key: str) -> str:
    with db.read() as tx:
        sealed = tx.scalar(
            sa.select(sessions.c.token).where(sessions.c.hash == _hash(key), sessions.c.until > tx.now)
        )
    if sealed is None:
        raise Unauthorized("this session has ended")
    return _flip(bytes.fromhex(sealed), key).decode()


def end_session(db: Database, key: str) -> None:
    with db.write() as tx:
        tx.execute(sa.delete(sessions).where(sessions.c.hash == _hash(key)))


def _flip(data: bytes, key: str) -> bytes:
    """Seals and unseals. A key seals one token only, so its stream is a one-time pad."""
    pad = hashlib.shake_256(key.encode()).digest(len(data))
    return bytes(left ^ right for left, right in zip(data, pad, strict=True))
