// Compiles HLSL files with one of Microsoft's compilers, and with the settings that wgpu gives it. It is built
// for Windows and runs under Wine, beside dxcompiler.dll and d3dcompiler_47.dll.
//
//   compile-hlsl.exe dxc|fxc FILE...
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

// MinGW has no header for DXC. Its objects are COM objects, so a method is called by its place in a table.
#define CALL(object, method, ...) (*(INT_PTR(***)())(object))[method](object, __VA_ARGS__)
enum { COMPILER_COMPILE = 3, RESULT_GET_STATUS = 3, RESULT_GET_ERRORS = 5 };
static const GUID DXC_COMPILER = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID DXC_COMPILER_3 = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID DXC_RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

struct source {
  const char *text;
  SIZE_T size;
  UINT encoding;
};

static void *function_of(const char *library, const char *name) {
  void *function = (void *)GetProcAddress(LoadLibraryA(library), name);
  if (!function) {
    fprintf(stderr, "%s cannot be loaded\n", library);
    exit(2);
  }
  return function;
}

static HRESULT with_dxc(const struct source *source, ID3DBlob **errors) {
  static const wchar_t *arguments[] = {L"-E",   L"main",         L"-T",   L"cs_6_6",             L"-HV",
                                       L"2018", L"-no-warnings", L"-Ges", L"-enable-16bit-types"};
  HRESULT (*create)(const GUID *, const GUID *, void **) = function_of("dxcompiler.dll", "DxcCreateInstance");
  void *compiler, *result;
  HRESULT status = create(&DXC_COMPILER, &DXC_COMPILER_3, &compiler);
  if (FAILED(status)) return status;
  status = CALL(compiler, COMPILER_COMPILE, source, arguments, (UINT)ARRAYSIZE(arguments), NULL, &DXC_RESULT, &result);
  if (FAILED(status)) return status;
  CALL(result, RESULT_GET_STATUS, &status);
  // DXC's blobs have the same methods as Direct3D's.
  CALL(result, RESULT_GET_ERRORS, errors);
  return status;
}

static HRESULT with_fxc(const struct source *source, ID3DBlob **errors) {
  pD3DCompile compile = function_of("d3dcompiler_47.dll", "D3DCompile");
  ID3DBlob *object;
  return compile(source->text, source->size, NULL, NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &object,
                 errors);
}

static bool compiles(const char *compiler, const char *path) {
  static char text[1 << 24];
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    return false;
  }
  struct source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
  fclose(file);

  ID3DBlob *errors = NULL;
  ULONGLONG start = GetTickCount64();
  bool compiled = SUCCEEDED(strcmp(compiler, "dxc") == 0 ? with_dxc(&source, &errors) : with_fxc(&source, &errors));
  printf("%s %s %5.1f s  %s\n", compiler, compiled ? "ok    " : "FAILED", (GetTickCount64() - start) / 1e3, path);
  if (!compiled && errors) fwrite(ID3D10Blob_GetBufferPointer(errors), 1, ID3D10Blob_GetBufferSize(errors), stdout);
  fflush(stdout);
  return compiled;
}

int main(int count, char **arguments) {
  if (count < 3) return 2;
  bool all = true;
  for (int index = 2; index < count; index++) all &= compiles(arguments[1], arguments[index]);
  return all ? 0 : 1;
}
