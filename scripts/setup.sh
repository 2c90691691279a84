# Sourced by the other scripts. Installs what is missing, and sets $root and $bin.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bin=$root/.venv/bin

basic_packages=(git make gcc libc6-dev binutils bc bison flex kmod fio bubblewrap python3-venv)
kernel_packages=(libelf-dev libssl-dev xz-utils qemu-system-x86 busybox dropbear-bin e2fsprogs ccache)

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ] ||
        { [ "$1" = busybox ] && is_installed busybox-static; }
}

# need_packages NAME...: Debian's names.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed for you. Needed, by Debian's names:" >&2
        echo "  $*" >&2
        return
    fi
    local missing=() sudo=() name said
    for name; do is_installed "$name" || missing+=("$name"); done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing with ${sudo[*]:+sudo }apt-get: ${missing[*]}" >&2
    if [ ${#sudo[@]} -gt 0 ] && ! command -v sudo >/dev/null; then
        echo "There is no sudo. Install them as root, and run this again." >&2
        exit 1
    fi
    "${sudo[@]}" apt-get update -qq >&2
    # dpkg prints hundreds of lines, which matter only if it fails.
    said=$("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" 2>&1) || { echo "$said" >&2; exit 1; }
    # Debian starts these as services. The tests start their own.
    for name in "${missing[@]}"; do
        case $name in
        nginx | redis-server) "${sudo[@]}" systemctl disable --now "$name" &>/dev/null || : ;;
        esac
    done
}

# Debian 12 has Linux 6.1. Elsewhere, the distribution's own kernel source will do.
need_kernel_source() {
    ! compgen -G '/usr/src/linux-source-*.tar.*' >/dev/null || return 0
    if grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release 2>/dev/null; then
        need_packages linux-source-6.1
    else
        need_packages linux-source
    fi
}

# need_venv [EXTRA]: bisectperf, editable, in .venv.
need_venv() {
    local stamp=$root/.venv/installed${1:+-$1} python
    cmp -s "$root/pyproject.toml" "$stamp" && return
    if [ ! -x "$bin/pip" ]; then
        for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11 ''; do
            [ -n "$python" ] || { echo "bisectperf needs Python 3.11 or later, with venv." >&2; exit 1; }
            "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        "$python" -m venv "$root/.venv"
    fi
    echo "Installing the Python packages into $root/.venv" >&2
    "$bin/pip" install --quiet --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}
