# Sourced by the checks. Each function installs what is absent, or ends the check with a message.

fail() {
    echo "$0: $*" >&2
    exit 1
}

# need_packages PACKAGE...: Debian packages, for libraries that have no program to look for.
need_packages() {
    local package missing=() root=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    command -v apt-get >/dev/null || fail "needs ${missing[*]} from Debian, and there is no apt-get"
    [ "$(id -u)" = 0 ] || root=(sudo)
    echo "installing ${missing[*]}" >&2
    "${root[@]}" apt-get update -qq &&
        "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
        fail "needs ${missing[*]}, which apt-get could not install"
}

# need_program PROGRAM [PACKAGE]: a program, from Debian's PACKAGE (by default, of the same name).
need_program() {
    command -v "$1" >/dev/null || need_packages "${2:-$1}"
    command -v "$1" >/dev/null || fail "needs $1, which the package ${2:-$1} did not provide"
}

# need_conda_program PROGRAM [PACKAGE]: the same from conda-forge. This adds the program to PATH.
need_conda_program() {
    local package=${2:-$1}
    local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/skein-ci/conda/$package"
    export PATH="$PATH:$prefix/bin"
    command -v "$1" >/dev/null && return
    command -v micromamba >/dev/null || fail "needs $1, or micromamba to install it from conda-forge"
    echo "installing $package" >&2
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$package" &&
        command -v "$1" >/dev/null || fail "needs $1, which micromamba could not install"
}
