// workload migrate|evict
//
// Makes the driver send events about one buffer, and describes that buffer in
// key=value lines.

#include <hip/hip_runtime.h>

#include <err.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <ctime>

#define CHECK(call) check((call), #call)

// Small enough that its events cannot overflow the driver's buffer.
constexpr size_t SIZE = 8 << 20;
constexpr unsigned THREADS_PER_BLOCK = 256;

__global__ void add_one(unsigned char *bytes)
{
	bytes[blockIdx.x * THREADS_PER_BLOCK + threadIdx.x] += 1;
}

static void check(hipError_t status, const char *call)
{
	if (status != hipSuccess)
		errx(1, "%s: %s", call, hipGetErrorString(status));
}

// since_ns tells the events that follow from those of setting up.
static void describe(const void *buffer)
{
	timespec now;

	if (clock_gettime(CLOCK_BOOTTIME, &now))
		err(1, "clock_gettime");
	printf("pid=%d\naddress=%ju\nsize=%zu\nsince_ns=%lld\n", getpid(),
	       uintmax_t{ reinterpret_cast<uintptr_t>(buffer) }, SIZE,
	       now.tv_sec * 1000000000LL + now.tv_nsec);
}

static void add_one_on_gpu(void *buffer)
{
	add_one<<<SIZE / THREADS_PER_BLOCK, THREADS_PER_BLOCK>>>(
		static_cast<unsigned char *>(buffer));
	CHECK(hipGetLastError());
	CHECK(hipDeviceSynchronize());
}

static void expect_all(const void *buffer, unsigned char value)
{
	auto bytes = static_cast<const unsigned char *>(buffer);

	if (static_cast<size_t>(std::count(bytes, bytes + SIZE, value)) != SIZE)
		errx(1, "the GPU's work did not reach the buffer");
}

static void prefetch(void *buffer, int device)
{
	CHECK(hipMemPrefetchAsync(buffer, SIZE, device, nullptr));
	CHECK(hipDeviceSynchronize());
}

static void migrate()
{
	int is_supported = 0;
	void *buffer;

	CHECK(hipDeviceGetAttribute(&is_supported, hipDeviceAttributeManagedMemory, 0));
	if (!is_supported)
		errx(1, "GPU 0 has no managed memory; the kernel needs CONFIG_HSA_AMD_SVM");
	CHECK(hipMallocManaged(&buffer, SIZE));
	// Every page must exist, and be on the host, for all of them to move.
	memset(buffer, 7, SIZE);
	describe(buffer);
	prefetch(buffer, 0);
	add_one_on_gpu(buffer);
	prefetch(buffer, hipCpuDeviceId);
	expect_all(buffer, 8);
	CHECK(hipFree(buffer));
}

static void evict()
{
	void *buffer = mmap(nullptr, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *on_gpu;

	if (buffer == MAP_FAILED)
		err(1, "mmap");
	memset(buffer, 7, SIZE);
	CHECK(hipHostRegister(buffer, SIZE, hipHostRegisterMapped));
	CHECK(hipHostGetDevicePointer(&on_gpu, buffer, 0));
	// The runtime makes its queue on first use, and there must be one to evict.
	add_one_on_gpu(on_gpu);
	describe(buffer);
	if (madvise(buffer, SIZE, MADV_DONTNEED))
		err(1, "madvise");
	// This cannot finish until the queue is restored, onto fresh pages of zeros.
	add_one_on_gpu(on_gpu);
	expect_all(buffer, 1);
	CHECK(hipHostUnregister(buffer));
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "migrate"))
		migrate();
	else if (argc == 2 && !strcmp(argv[1], "evict"))
		evict();
	else
		errx(2, "usage: workload migrate|evict");
}
