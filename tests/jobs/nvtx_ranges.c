/* Makes the NVTX ranges of rank 5 of 8, with payloads in NCCL's form. It needs no GPU. */
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static nvtxDomainHandle_t domain;

static uint64_t schema_of(const nvtxPayloadSchemaEntry_t *entries, size_t count) {
  nvtxPayloadSchemaAttr_t schema = {
      .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE,
      .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries, .numEntries = count, .payloadStaticSize = 16};
  return nvtxPayloadSchemaRegister(domain, &schema);
}

static void call(const char *name, uint64_t schema, const void *fields) {
  nvtxPayloadData_t payload = {schema, 16, fields};
  nvtxEventAttributes_t range = {
      .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_ASCII,
      .message.ascii = name, .payloadType = NVTX_PAYLOAD_TYPE_EXT, .reserved0 = 1,
      .payload.ullValue = (uintptr_t)&payload};
  nvtxDomainRangePushEx(domain, &range);
  usleep(5000);
  nvtxDomainRangePop(domain);
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(void) {
  const nvtxPayloadSchemaEntry_t of_the_start[] = {
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "NCCL communicator ID"},
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT, .name = "No. of ranks", .offset = 8},
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT, .name = "Rank", .offset = 12}};
  const nvtxPayloadSchemaEntry_t of_a_call[] = {
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "NCCL communicator ID"},
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_SIZE, .name = "Message size [bytes]", .offset = 8}};
  struct { uint64_t communicator; int ranks, rank; } start = {0xfeed, 8, 5};
  struct { uint64_t communicator, bytes; } message = {0xfeed, 3000000};

  domain = nvtxDomainCreateA("NCCL");
  call("ncclCommInitRankConfig", schema_of(of_the_start, 3), &start);
  uint64_t schema = schema_of(of_a_call, 2);
  double began_ms = 0;
  for (int step = 0; step < 10; step++) {
    char name[32];
    snprintf(name, sizeof name, "step %d", step);
    if (step == 1) began_ms = now_ms();
    nvtxRangePushA(name);
    usleep(50000);
    call("ncclAllReduce", schema, &message);
    nvtxRangePop();
  }
  printf("ms=%f\n", (now_ms() - began_ms) / 9);
}
