# shellcheck shell=bash
# Puts what scripts/setup has installed on PATH. Source scripts/env.sh, which also installs.

export OCELLUS_TOOLS="${OCELLUS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ocellus-dev}"

for ocellus_tool in node wasm-pack rust wasm-bindgen ffmpeg; do
  case ":$PATH:" in
    *":$OCELLUS_TOOLS/$ocellus_tool/bin:"*) ;;
    *) export PATH="$OCELLUS_TOOLS/$ocellus_tool/bin:$PATH" ;;
  esac
done
unset ocellus_tool
# Last, because it holds a Python that must not hide the user's.
export PATH="${PATH%":$OCELLUS_TOOLS/linters/bin"}:$OCELLUS_TOOLS/linters/bin"

# macOS and Windows always have an adapter.
ocellus_has_gpu() {
  [ "$(uname -s)" != Linux ] || [ -e /dev/nvidia0 ] || [ -e /dev/dxg ] || [ -e /dev/dri/renderD128 ]
}

ocellus_lavapipe="$OCELLUS_TOOLS/lavapipe/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
if ! ocellus_has_gpu && [ -z "${VK_DRIVER_FILES:-}" ] && [ -e "$ocellus_lavapipe" ]; then
  export VK_DRIVER_FILES="$ocellus_lavapipe" VK_ICD_FILENAMES="$ocellus_lavapipe"
fi
unset ocellus_lavapipe

# Holds only a Vulkan loader, on systems that lack one.
if [ -d "$OCELLUS_TOOLS/loader" ]; then
  case ":${LD_LIBRARY_PATH:-}:" in
    *":$OCELLUS_TOOLS/loader:"*) ;;
    *) export LD_LIBRARY_PATH="$OCELLUS_TOOLS/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
  esac
fi
