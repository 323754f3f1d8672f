"""Says why a broker could not be reached. aiokafka's clients report every cause as "unable to bootstrap"."""

import os
import ssl
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    AuthenticationFailedError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from rflow.schemas.errors import Failure, Unavailable


async def diagnose(name: str, servers: list[str], security: dict[str, Any]) -> Failure:
    host, port, _ = collect_hosts(servers, randomize=False)[0]
    try:
        (await create_conn(host, port, request_timeout_ms=3000, **security)).close()
    except (AuthenticationFailedError, SaslAuthenticationFailed):
        return Failure(f"{name} refuses the login: authentication failed; check kafka.sasl's username and password")
    except UnsupportedSaslMechanismError:
        return Failure(f"{name} does not offer the SASL mechanism {security['sasl_mechanism']}")
    except ssl.SSLCertVerificationError as error:
        return Failure(f"{name} has a certificate that is not trusted ({error.verify_message}); check kafka.tls")
    except (ConnectionResetError, ssl.SSLError, KafkaError):
        return Unavailable(f"{name} is unavailable: it hangs up; if it is running, check kafka.tls and kafka.sasl")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return Unavailable(f"{name} is unavailable: {reason or 'it does not answer'}")
    return Unavailable(f"{name} is unavailable: it does not answer; if it is running, check kafka.sasl")
