/*
 * A job on the real HIP runtime. Its steps are listed in steps.h, and it has two more:
 * `upload` copies the buffer to VRAM with hipMemcpy, and `download` copies it back.
 */
#include "steps.h"

#include <hip/hip_runtime.h>

#define CHECK(call) \
	do { \
		hipError_t error = (call); \
		if (error) \
			errx(1, "%s: %s", #call, hipGetErrorName(error)); \
	} while (0)

static int gpu;

static void start(void)
{
	CHECK(hipInit(0));
	CHECK(hipStreamSynchronize(NULL));
}

/* The null GPU looks only at the arguments. */
__global__ void touch_pages(struct touch)
{
}

static void launch(struct touch touch)
{
	touch_pages<<<1, 1>>>(touch);
	CHECK(hipGetLastError());
	CHECK(hipDeviceSynchronize());
}

static bool own_step(const char *name, long number)
{
	static void *copy;

	if (IS("managed")) {
		CHECK(hipMallocManaged((void **)&buffer, bytes, hipMemAttachGlobal));
	} else if (IS("host")) {
		CHECK(hipHostMalloc((void **)&buffer, bytes, 0));
	} else if (IS("device")) {
		CHECK(hipMalloc((void **)&buffer, bytes));
	} else if (IS("free")) {
		CHECK(hipFree(buffer));
	} else if (IS("register")) {
		CHECK(hipHostRegister(buffer, bytes, 0));
	} else if (IS("unregister")) {
		CHECK(hipHostUnregister(buffer));
	} else if (IS("togpu") || IS("tocpu")) {
		CHECK(hipMemPrefetchAsync(buffer, bytes, IS("togpu") ? gpu : hipCpuDeviceId, NULL));
		CHECK(hipDeviceSynchronize());
	} else if (IS("upload")) {
		CHECK(hipFree(copy));
		CHECK(hipMalloc(&copy, bytes));
		CHECK(hipMemcpy(copy, buffer, bytes, hipMemcpyHostToDevice));
	} else if (IS("download")) {
		CHECK(hipMemcpy(buffer, copy, bytes, hipMemcpyDeviceToHost));
	} else if (IS("on")) {
		CHECK(hipSetDevice(gpu = number % 4));
	} else {
		return false;
	}
	return true;
}
