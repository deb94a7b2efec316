"""What a query does, as its database would read it. A query is never rewritten."""

import itertools

import sqlglot
from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import SqlglotError

from chunkwise.pipeline.core.errors import InputError

_DIALECTS = {"postgresql": "postgres", "cockroachdb": "postgres", "mariadb": "mysql", "mssql": "tsql"}
# These refuse to write for us, so they may get a query that the parser cannot follow.
_READ_ONLY = {"sqlite", "duckdb", "postgres", "postgresql", "mysql", "mariadb", "oracle"}
_QUERY_STARTS = {"SELECT", "WITH", "VALUES", "TABLE", "FROM"}
_QUOTED = {TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.IDENTIFIER}
# SQL Server needs no semicolon before a statement, and the parser would take its first word for an alias.
_SQL_SERVER_STATEMENTS = {
    *("ALTER", "BACKUP", "BEGIN", "CHECKPOINT", "COMMIT", "CREATE", "DBCC", "DELETE", "DENY", "DROP"),
    *("EXEC", "EXECUTE", "GRANT", "INSERT", "KILL", "RECONFIGURE", "RESTORE", "REVOKE", "ROLLBACK", "SET"),
    *("SHUTDOWN", "TRUNCATE", "UPDATE", "UPDATETEXT", "USE", "WAITFOR", "WRITETEXT"),
}


def require_one_select(query: str, database: str) -> None:
    """`database` is SQLAlchemy's name for its dialect."""
    try:
        if _is_one_select(query, database):
            return
        cause = ""
    except SqlglotError:
        cause = " This one could not be parsed. Check its quotes and brackets, or save it as a view."
    raise InputError(
        f"--query must be a single SELECT statement, because chunkwise only reads the database.{cause} "
        "To read a whole table or view, give --table."
    )


def has_order(query: str, database: str) -> bool:
    """An ORDER BY in brackets orders only a window or a subquery, and so does not count."""
    depth = 0
    for token in _tokens(query, database):
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if token.token_type == TokenType.ORDER_BY and not depth:
            return True
    return False


def _is_one_select(query: str, database: str) -> bool:
    runs = itertools.groupby(_tokens(query, database), lambda token: token.token_type == TokenType.SEMICOLON)
    statements = [list(tokens) for is_semicolon, tokens in runs if not is_semicolon]
    if len(statements) != 1:
        return False
    words = [token.text.upper() for token in statements[0] if token.token_type not in _QUOTED]
    # Even a read-only transaction may write a file with INTO.
    writes = any(token.token_type == TokenType.INTO for token in statements[0])
    if writes or next((word for word in words if word != "("), "") not in _QUERY_STARTS:
        return False
    if database in _READ_ONLY:
        return True
    if database == "mssql" and _SQL_SERVER_STATEMENTS.intersection(words):
        return False
    trees = filter(None, sqlglot.parse(query, _dialect(database)))
    return not any(tree.find(exp.DML, exp.DDL, exp.Command) for tree in trees)


def _tokens(query: str, database: str) -> list[Token]:
    return sqlglot.tokenize(query, _dialect(database))


def _dialect(database: str) -> type[Dialect] | None:
    return Dialect.get(_DIALECTS.get(database, database))
