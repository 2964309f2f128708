"""Prints a token from a cloud's own library: python cloud_token.py CLOUD BASE_URL."""

import re
import sys


def _azure(_: str) -> object:
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential().get_token("https://ai.azure.com/.default").token


def _aws(base_url: str) -> object:
    from aws_bedrock_token_generator import provide_token

    # A token is good in one region only. Behind a gateway, the library reads AWS_REGION.
    host = re.search(r"bedrock-[\w-]+\.([a-z]+(?:-[a-z]+)+-\d+)\.", base_url)
    return provide_token(host[1] if host else None)


def _google(_: str) -> object:
    from google.auth import default
    from google.auth.transport.requests import Request

    credentials, _ = default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(Request())
    return credentials.token


if __name__ == "__main__":
    cloud, base_url = sys.argv[1:]
    try:
        print({"azure": _azure, "aws": _aws, "google": _google}[cloud](base_url))
    except ImportError as error:
        sys.exit(f"{error}. Install fairdraw with its extra `{cloud}`")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
