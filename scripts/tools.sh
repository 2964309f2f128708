#!/bin/sh
# Install whichever of the programs that the tests run are missing. Arguments narrow the list.
set -u
cd "$(dirname "$0")/.." || exit
TOOLS=$PWD/.tools
PATH=$TOOLS/bin:$PATH:/usr/sbin

has() {
    command -v "$1" >/dev/null
}

present() {
    case "$1" in
    redis) has redis-server ;;
    postgresql) has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ;;
    chromium) has chromium || adopt_browser ;;
    *) has "$1" ;;
    esac
}

# The tests ask for `chromium`, which other systems install under other names.
adopt_browser() {
    for browser in chromium-browser google-chrome "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
        has "$browser" || continue
        mkdir -p "$TOOLS/bin"
        printf '#!/bin/sh\nexec "%s" "$@"\n' "$browser" >"$TOOLS/bin/chromium"
        chmod +x "$TOOLS/bin/chromium"
        return
    done
    return 1
}

# The name of tool $2 for manager $1, or nothing where that manager lacks it.
package() {
    case "$1:$2" in
    apt-get:actionlint | dnf:actionlint | brew:chromium | conda:chromium | conda:pgbouncer) ;;
    apt-get:redis | conda:redis) echo redis-server ;;
    dnf:postgresql) echo postgresql-server ;;
    *) echo "$2" ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        echo "Running with sudo: $*" >&2
        if [ -t 0 ]; then sudo "$@"; else sudo -n "$@"; fi
    fi
}

from_system() {
    for manager in apt-get dnf brew ""; do
        ! has "$manager" || break
    done
    name=$(package "$manager" "$1")
    [ -n "$name" ] || return 0
    case "$manager" in
    apt-get)
        [ -n "${updated:-}" ] || as_root apt-get update -qq
        updated=yes
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$name" >/dev/null
        ;;
    dnf) as_root dnf install -q -y "$name" ;;
    brew) brew install "$name" && brew link --force "$name" ;;
    esac
}

from_conda() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
    name=$(package conda "$1")
    [ -n "$name" ] || return 0
    mkdir -p "$TOOLS/conda-meta" && touch "$TOOLS/conda-meta/history" # `create` refuses a folder in use
    "$conda" install --quiet --yes --prefix "$TOOLS" --override-channels --channel conda-forge "$name"
}

# Root runs PostgreSQL as nobody, who may be unable to read .tools. Other users are spared sudo if possible.
if [ "$(id -u)" = 0 ]; then sources="system conda"; else sources="conda system"; fi

[ $# -gt 0 ] || set -- redis postgresql pgbouncer chromium actionlint curl jq
missing=
for tool; do
    for source in $sources; do
        ! present "$tool" || break
        echo "Looking for $tool in the $source packages" >&2
        "from_$source" "$tool"
    done
    ! present "$tool" || continue
    # Not every source has these, and each is needed by one test only.
    if { [ "$tool" = actionlint ] || [ "$tool" = pgbouncer ]; } && [ -z "${CI:-}" ]; then
        echo "warning: could not install $tool, so its test will be skipped" >&2
    else
        missing="$missing $tool"
    fi
done

if [ -n "$missing" ]; then
    echo "error: could not install:$missing" >&2
    echo "Put them on PATH, or install micromamba, mamba or conda (for all but Chromium), and try again." >&2
    exit 1
fi
