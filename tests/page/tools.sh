# shellcheck shell=bash
# Source this in the checkout's top folder. It sets KFD_WATCH, unless that names the tool already,
# and leaves a copy of all JavaScript in $tmp, where it finds the npm packages that it needs.

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

if [[ -z ${KFD_WATCH:-} ]]; then
    cargo build --quiet --locked --bin kfd-watch
    export KFD_WATCH=${CARGO_TARGET_DIR:-$PWD/target}/debug/kfd-watch
fi

packages=${XDG_CACHE_HOME:-$HOME/.cache}/kfd-tools/page-$(sha256sum tests/page/package.json | cut -c -12)
if [[ ! -e $packages/done ]]; then
    mkdir -p "$packages"
    cp tests/page/package.json "$packages"
    npm install --prefix "$packages" --silent --ignore-scripts --no-audit --no-fund
    touch "$packages/done"
fi
git ls-files -z --cached --others --exclude-standard '*.js' '*.mjs' '*.cjs' | xargs -0 cp --parents -t "$tmp"
cp tests/page/{package.json,tsconfig.json} "$tmp"
ln -s "$packages/node_modules" "$tmp"
PATH=$packages/node_modules/.bin:$PATH
