# shellcheck shell=bash
# Source this from bash or zsh. It installs what is missing and puts the toolchain on PATH; where
# there is no GPU, it points VK_DRIVER_FILES at a software driver.

ocellus_scripts="$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)"
"$ocellus_scripts/setup" native vulkan web || return
# shellcheck source=scripts/paths.sh
. "$ocellus_scripts/paths.sh"
unset ocellus_scripts
