# Builds one folder of external modules, and reads its dkms.conf as dkms(8) does. This is bash.
#
# $1 is the copy of the folder, beside bin/make. The modules go to $1.built. The other arguments are the
# kernel's source, objects, release and architecture, and the number of jobs.

readonly _copy=$1 _top=${1%/*}
kernelver=$4 arch=$5 parallel_jobs=$6
dkms_tree=$_top/dkms source_tree=$_top/src kernel_source_dir=$_top/kernel/build kernel_config=$3/.config
mkdir -p "$_top/kernel" "$source_tree" "$_copy.built" && touch "$_top/symbols" &&
    ln -sfn "$2" "$_top/kernel/source" && ln -sfn "$3" "$kernel_source_dir" && cd "$_copy" || exit
export BISECTPERF_MAKE=$(command -v make) KBUILD_EXTRA_SYMBOLS=$_top/symbols PATH=$_top/bin:$PATH

_fail() { echo "error: $*"; exit 1; }
_in_order() { printf '%s\n' "$@" | sort -VC; }
_run() {
    local _line=${1//$'\n'/ }
    (eval "${_line//"/lib/modules/$kernelver/"/"$_top/kernel/"}")
}

_check_exclusions() {
    [[ $kernelver =~ ${BUILD_EXCLUSIVE_KERNEL:-.} ]] ||
        _fail "dkms.conf excludes $kernelver with BUILD_EXCLUSIVE_KERNEL=$BUILD_EXCLUSIVE_KERNEL"
    _in_order $BUILD_EXCLUSIVE_KERNEL_MIN "$kernelver" $BUILD_EXCLUSIVE_KERNEL_MAX ||
        _fail "dkms.conf excludes $kernelver with BUILD_EXCLUSIVE_KERNEL_MIN or _MAX"
    [[ $arch =~ ${BUILD_EXCLUSIVE_ARCH:-.} ]] || _fail "dkms.conf excludes $arch with BUILD_EXCLUSIVE_ARCH"
    for _option in $BUILD_EXCLUSIVE_CONFIG; do
        grep -q "^${_option#!}=[ym]" "$kernel_config" && _state=${_option#!} || _state=!${_option#!}
        [[ $_state == "$_option" ]] || _fail "dkms.conf asks for $_option in BUILD_EXCLUSIVE_CONFIG"
    done
}

_build_by_dkms_conf() {
    read -r module module_version < <(. "$_copy/dkms.conf" &> /dev/null; echo $PACKAGE_NAME $PACKAGE_VERSION)
    [[ $module_version == +([! ]) ]] ||
        _fail "dkms.conf must set PACKAGE_NAME and PACKAGE_VERSION to one word each"
    local _package=$dkms_tree/$module/$module_version _command
    local _built=$_package/$kernelver/$arch/module
    mkdir -p "$_built" && mv -T "$_copy" "$_package/build" &&
        ln -s build "$_package/source" && ln -s "$_package/build" "$source_tree/$module-$module_version" || exit
    . "$_package/source/dkms.conf" > /dev/null  # again, since it may use $module
    cd "$_package/build" || exit
    _check_exclusions
    for _n in "${!PATCH[@]}"; do
        [[ ! ${PATCH[_n]} || ! $kernelver =~ ${PATCH_MATCH[_n]:-.} ]] ||
            patch --batch --forward -p1 < "patches/${PATCH[_n]}" || _fail "patches/${PATCH[_n]} does not apply"
    done
    _run "${PRE_BUILD:+./$PRE_BUILD}" || _fail "PRE_BUILD has failed"
    _run "$CLEAN" &> /dev/null

    [[ ${MAKE_MATCH[0]} ]] || _command=${MAKE[0]}
    for _n in "${!MAKE_MATCH[@]}"; do
        [[ ${MAKE[_n]} && ${MAKE_MATCH[_n]} && $kernelver =~ ${MAKE_MATCH[_n]} ]] && _command=${MAKE[_n]}
    done
    : "${_command:=make -C $kernel_source_dir M=$PWD}"
    _run "${_command/#make/make -j$parallel_jobs KERNELRELEASE=$kernelver}" || exit 1

    : "${BUILT_MODULE_NAME[0]:=$PACKAGE_NAME}"
    for _n in "${!BUILT_MODULE_NAME[@]}"; do
        _file=${BUILT_MODULE_LOCATION[_n]:-.}/${BUILT_MODULE_NAME[_n]}.ko
        [[ -f $_file ]] || _fail "make has left no $_file, which dkms.conf names"
        cp "$_file" "$_built/${DEST_MODULE_NAME[_n]:-${BUILT_MODULE_NAME[_n]}}.ko" || exit
    done
    _run "${POST_BUILD:+./$POST_BUILD}"  # DKMS ignores its failure too
    cp "$_built"/*.ko "$_copy.built" || exit
}

if [[ -f dkms.conf ]]; then
    _build_by_dkms_conf
else
    make -C "$kernel_source_dir" M="$PWD" modules || exit 1
    find . -name '*.ko' -exec cp -t "$_copy.built" {} +
    [[ $(ls "$_copy.built") ]] || _fail "its makefile has put nothing into obj-m"
fi
find . -name Module.symvers -exec sort -u -o "$_top/symbols" "$_top/symbols" {} +  # for later folders
