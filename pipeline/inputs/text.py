"""`--strip-mail`: what is left of a mail without its headers, quotes and signature.

Stored models depend on these rules, so any change to them needs a new MAIL_RULES_VERSION.
"""

import re

MAIL_RULES_VERSION = 1

_HEADERS = re.compile(r"\s*(?:From .*\n)?(?:[A-Za-z][\w-]{0,60}:.*\n(?:[ \t]+\S.*\n)*)+")
_MAIL_HEADER = re.compile(r"^(from|to|subject|newsgroups|message-id|received|path|xref):", re.I | re.M)
_QUOTE = re.compile(r"^(?:[ \t]*[>|].*|.*\b(?:wrote|writes):[ \t]*|In article <.*|Sent from my .*)$\n?", re.M)
_SIGNATURE_OR_EARLIER_MAIL = re.compile(r"^(?:--[ \t]*|-{2,} ?Original Message ?-{2,}[ \t]*)$", re.I | re.M)


def strip_mail(text: str) -> str:
    text = text.replace("\r\n", "\n") + "\n"
    if (headers := _HEADERS.match(text)) and _MAIL_HEADER.search(headers[0]):
        text = text[headers.end() :]
    return _QUOTE.sub("", _SIGNATURE_OR_EARLIER_MAIL.split(text, 1)[0]).strip()
