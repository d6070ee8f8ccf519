/*
 * A job on the real HIP runtime. Its steps are listed in steps.h, and it has these too:
 *
 *   upload download   copy the buffer to VRAM with hipMemcpy, or back
 *   page              make a managed buffer of one page, and write that page's number to the file `page`
 *   behind=MS         keep one stream busy for that long, while another waits for it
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

static void wait_behind_a_kernel(uint64_t milliseconds)
{
	hipStream_t first, second;
	hipEvent_t done;

	CHECK(hipStreamCreate(&first));
	CHECK(hipStreamCreate(&second));
	CHECK(hipEventCreate(&done));
	touch_pages<<<1, 1, 0, first>>>((struct touch){ TOUCH_MAGIC, 0, 0, 0, milliseconds * 1000 });
	CHECK(hipEventRecord(done, first));
	CHECK(hipStreamWaitEvent(second, done, 0));
	touch_pages<<<1, 1, 0, second>>>((struct touch){ TOUCH_MAGIC, 0, 0, 0, 0 });
	CHECK(hipDeviceSynchronize());
}

static void make_managed_page(void)
{
	FILE *file = fopen("page", "w");

	bytes = 4096, touches = 0;
	CHECK(hipMallocManaged((void **)&buffer, bytes, hipMemAttachGlobal));
	if (!file || fprintf(file, "%ju", (uintmax_t)buffer / 4096) < 0 || fclose(file))
		err(1, "page");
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
	} else if (IS("page")) {
		make_managed_page();
	} else if (IS("behind")) {
		wait_behind_a_kernel(number);
	} else if (IS("on")) {
		CHECK(hipSetDevice(gpu = number % 4));
	} else {
		return false;
	}
	return true;
}
