import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from runner.cli.start import init
from workers.providers.prices import Usage
from workers.providers.protocols import worst_case
from workers.providers.settings import (
    ProviderSettings,
    check_model,
    price_of,
    resolve_providers,
)

USUAL = resolve_providers({}, {})


def test_a_usual_provider_needs_only_its_variables():
    environ = {"AZURE_OPENAI_ENDPOINT": "https://mine.example/", "AZURE_OPENAI_API_KEY": "sk-secret\n"}
    providers = resolve_providers({}, environ)
    check_model(providers, "azure/my/deployment")
    azure = providers["azure"]
    assert (azure.base_url, azure.api_key.get_secret_value()) == (
        "https://mine.example/openai/v1",
        "sk-secret",
    )
    assert "sk-secret" not in repr(providers) + azure.model_dump_json()


def test_a_table_may_set_just_a_limit():
    anthropic = resolve_providers({"anthropic": ProviderSettings(max_concurrency=3)}, {})["anthropic"]
    assert (anthropic.max_concurrency, anthropic.protocol) == (3, "anthropic")
    assert anthropic.base_url == USUAL["anthropic"].base_url


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("gpt-5", "provider/model"),
        ("opnai/gpt-5", "unknown provider 'opnai'"),
        ("openai/gpt-5", "set OPENAI_API_KEY"),
        ("azure/mine", "AZURE_OPENAI_ENDPOINT"),
        ("lab/small", "set its base_url"),
        ("groq/small", "line break"),
        ("unset/small", "header X-Pass: set UNSET"),
        ("split/small", "header X-Pass of provider 'split' holds a line break"),
    ],
)
def test_a_model_that_cannot_be_called_is_explained(model, text):
    tables = {
        name: ProviderSettings(base_url="http://lab", headers_env={"X-Pass": name.upper()})
        for name in ("unset", "split")
    }
    providers = resolve_providers(
        {"lab": ProviderSettings(), **tables}, {"GROQ_API_KEY": "a\nb", "SPLIT": "a\nb"}
    )
    with pytest.raises(ValueError, match=text):
        check_model(providers, model)


@pytest.mark.parametrize(
    "table",
    [
        {"max_concurency": 4},
        {"max_concurrency": 0},
        {"base_url": "lab:9000"},
        {"base_url": "https://me:secret@lab.example"},
        {"token_from": "azure", "api_key": "secret"},
        {"token_command": "print secret"},
        {"headers": {"two words": "secret"}},
        {"prices": {"small": {"input": 1}}},
        {"prices": {"small": {"input": -1, "output": float("nan")}}},
    ],
)
def test_bad_settings_are_refused(table):
    with pytest.raises(ValidationError, match=next(iter(table))) as caught:
        ProviderSettings(**table)
    assert "secret" not in str(caught.value)


def test_a_configured_price_comes_first_even_at_zero():
    providers = resolve_providers(
        {"openai": ProviderSettings(prices={"gpt-4o": {"input": 0, "output": 0}})}, {}
    )
    assert price_of(providers, "openai/gpt-4o").cost(Usage(1000, 1000)) == 0


@pytest.mark.parametrize("model", ["anthropic/claude-opus-4-5-max", "azure/mine", "openrouter/auto"])
def test_a_doubtful_list_price_is_no_price(model):
    assert price_of(USUAL, model) is None
    assert worst_case(USUAL, model, {"messages": []}) > 4096 * 30 * 1000


def test_a_provider_of_another_name_is_priced_by_its_address():
    mine = {"mine": ProviderSettings(base_url=USUAL["openai"].base_url, protocol="responses")}
    assert price_of(mine, "mine/gpt-4o").input == price_of(USUAL, "openai/gpt-4o").input > 0


@pytest.mark.parametrize(
    ("model", "usage"),
    [
        ("openai/gpt-5", Usage(1000, 200, cached=900)),
        ("openai/gpt-5", Usage(1000, 200, tier="priority")),
        ("openai/gpt-5", Usage(1000, 200, tier="unheard-of")),
        ("anthropic/claude-sonnet-4-5-20250929", Usage(200_000, 200, written=500)),
        ("anthropic/claude-sonnet-4-5-20250929", Usage(200_001, 200, cached=500)),
        ("openai/text-embedding-3-small", Usage(1000, 0)),
    ],
)
def test_list_prices_agree_with_the_catalogues_own_sums(model, usage):
    import genai_prices

    vendor, _, name = model.partition("/")
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.written,
    )
    context = {"service_tier": usage.tier} if usage.tier else None
    expected = genai_prices.calc_price(tokens, name, provider_id=vendor, price_context=context).total_price
    price = price_of(USUAL, model)
    assert price.cost(usage) == expected * 10**9
    assert price.ceiling(usage) >= price.cost(usage)


def test_the_worst_case_follows_the_cap_and_the_service_tier():
    def worst(**params):
        return worst_case(USUAL, "openai/gpt-5", {"messages": [], "params": params})

    assert worst(max_tokens=10) < worst(max_tokens=1000) < worst() < worst(service_tier="priority")


def test_fast_mode_is_reserved_at_its_own_rates():
    def worst(**params):
        return worst_case(USUAL, "anthropic/claude-opus-5-5", {"messages": [], "params": params})

    assert worst(speed="fast") == pytest.approx(2 * worst(), rel=0.01)


def test_settings_load_no_heavy_library():
    code = "import sys, workers.providers.settings; assert not {'aiohttp', 'genai_prices'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_worst_case_covers_a_reasoning_model_with_no_cap_and_an_image_by_address():
    providers = resolve_providers({}, {})
    price = price_of(providers, "openai/gpt-5")
    capped = {"messages": [{"role": "user", "content": "hi"}], "params": {"max_tokens": 10}}
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    pictured = capped | {"messages": [{"role": "user", "content": [image]}]}
    assert (
        worst_case(providers, "openai/gpt-5", capped | {"params": {}}, longest=True)
        > 128_000 * price.output * 1000
    )
    assert worst_case(providers, "openai/gpt-5", pictured) > 48_000 * price.input * 1000
    assert worst_case(providers, "openai/gpt-5", capped) < 1000 * price.input * 1000


def test_all_that_users_copy_names_the_starters_model_and_the_catalogue_still_offers_it():
    from genai_prices.data_snapshot import get_snapshot

    root, starter = (
        Path(__file__).parents[2],
        next(each.default for each in init.params if each.name == "model"),
    )
    patterns = ("README.md", "docs/*.md", "config/**/*.py", "config/**/*.yaml", "runner/cli/*.py")
    texts = [path.read_text() for pattern in patterns for path in root.glob(pattern)]
    named = {name for text in texts for name in re.findall(r"gpt-\d[\w.-]*\w", text)}
    assert named == {starter.removeprefix("openai/")}
    assert not get_snapshot().find_provider_model(named.pop(), None, "openai", None)[1].deprecated
    assert price_of(USUAL, starter)
