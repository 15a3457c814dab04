-- wrk script: post one file again and again, then print the result as a line of JSON.
-- Arguments: the file and, for the binary form, the length of its JSON header.

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  wrk.method, wrk.body = "POST", file:read("*a")
  wrk.headers["Inference-Header-Content-Length"] = arguments[2]
  wrk.headers["Content-Type"] = arguments[2] and "application/octet-stream" or "application/json"
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}',
    summary.requests * 1e6 / summary.duration,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
