// GCC 12 declares that _tile_loadconfig reads 8 bytes, so it drops ggml's stores to the other 56,
// and the first tile load faults. This declares them all.

#if defined(__AMX_TILE__) && !defined(__clang__)
#include <immintrin.h>
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg %0" ::"m"(*(const char (*)[64])(config)))
#endif
