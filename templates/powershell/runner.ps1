# Runs the steps. Set above: $id, $wantsBootId, $stepScript, and the functions of stream.ps1 and stage.ps1.
# Paths go to .NET and not to cmdlets, which would read [ and ] as wildcards.
$powershell = [Diagnostics.Process]::GetCurrentProcess().MainModule.FileName
$buffer = [byte[]]::new(65536)
$administrators = '*S-1-5-32-544', '*S-1-5-18'
$run = @{ Stage = $null; Record = $null; Data = $null; Pending = $null; TemporaryFiles = @(); IsDrained = $true; Wait = $null
    Folder = $null; Journal = $null; Undo = @(); EntryCounts = @{} }

function Format-Bytes($bytes) { [BitConverter]::ToString($bytes).Replace('-', '') }

function Test-Link($path) { [bool]([IO.File]::GetAttributes($path) -band [IO.FileAttributes]::ReparsePoint) }

function Start-Program($program, $arguments, $variables, $folder) {
    $start = [Diagnostics.ProcessStartInfo]::new($program, $arguments)
    $start.UseShellExecute = $false
    if ($folder) { $start.WorkingDirectory = [IO.Path]::GetFullPath($folder) }
    $start.RedirectStandardInput = $start.RedirectStandardOutput = $true
    foreach ($name in $variables.Keys) { $start.EnvironmentVariables[$name] = $variables[$name] }
    $process = [Diagnostics.Process]::Start($start)
    $process.StandardInput.Close()
    $process
}

function Invoke-Tool($program, $arguments) {
    $process = Start-Program $program $arguments @{}
    $said = $process.StandardOutput.ReadToEnd()
    $process.WaitForExit()
    if ($process.ExitCode) { throw "$program failed. $said" }
}

function Protect-Files($pattern) {
    Invoke-Tool icacls.exe "`"$pattern`" /inheritance:r /grant:r $($administrators -join ':F '):F"
}

# The login user need not be an administrator, so a folder to work in also admits its owner.
function New-PrivateFolder($path, $readers = $administrators + '*S-1-3-4') {
    # A backslash at the end would escape the closing quote.
    $path = [IO.Directory]::CreateDirectory($path).FullName.TrimEnd('\', '/')
    Invoke-Tool icacls.exe "`"$path`" /inheritance:r /grant:r $($readers -join ':(OI)(CI)F '):(OI)(CI)F"
}

function Remove-Path($path) {
    try {
        if ([IO.Directory]::Exists($path)) {
            # A link leads to files that are not ours.
            if (-not (Test-Link $path)) { foreach ($item in [IO.Directory]::GetFileSystemEntries($path)) { Remove-Path $item } }
            [IO.Directory]::Delete($path)
        }
        elseif ([IO.File]::Exists($path)) {
            # Read-only files, such as git's, cannot be deleted.
            if (-not (Test-Link $path)) { [IO.File]::SetAttributes($path, 'Normal') }
            [IO.File]::Delete($path)
        }
    } catch { Send-Marker "leftover $path" }
}

function Get-BootId {
    if (-not $wantsBootId) { return }
    # The counter is exact. The time of the last boot moves when the clock is set.
    $key = 'HKLM:\SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters'
    $counter = (Get-ItemProperty $key -ErrorAction SilentlyContinue).BootId
    if ($counter) { $counter } else { (Get-CimInstance Win32_OperatingSystem).LastBootUpTime.ToUniversalTime().Ticks }
}

# The user's own folder. A step may have removed it.
function Get-Scratch { [IO.Directory]::CreateDirectory([IO.Path]::Combine($run.Stage, 'scratch')).FullName }

function Add-Attachment($name, $offset, $size) {
    $null = Get-Scratch
    Save-Data ([IO.Path]::Combine($run.Stage, $name)) $offset $size
}

# Runs a stored script. Returns its exit code and, for inline, its last line and whether more followed.
# Its output goes to the stream $sink, if there is one.
function Invoke-Script($name, $kind, $variables, $sink) {
    # Steps share the console, and may change it. A byte-order mark in its input would break them.
    try { [Console]::InputEncoding = $utf8; [Console]::OutputEncoding = $utf8 } catch { }
    $path = [IO.Path]::Combine($run.Stage, $name)
    $variables = $variables + @{ TFBOOT_SCRATCH = Get-Scratch; TFBOOT_SCRIPT = $path; TFBOOT_KIND = $kind }
    $variables.TFBOOT_COMMAND = "`"$path`""
    if ($name.EndsWith('.ps1')) {
        $wrapper = [IO.Path]::Combine($run.Stage, 'step.ps1')
        [IO.File]::WriteAllText($wrapper, $stepScript, [Text.Encoding]::UTF8)
        $variables.TFBOOT_COMMAND = "`"$powershell`" -NoProfile -NonInteractive -ExecutionPolicy Bypass -File `"$wrapper`""
    }
    Sync-Stream
    if ($link.IsStopped) { throw 'Stopped.' }
    if ($run.Folder -and -not [IO.Directory]::Exists($run.Folder)) { throw 'The working_directory does not exist on the host, or cannot be entered.' }
    # cmd joins stderr to stdout, which keeps their order. It does not expand a variable's value again.
    # Without the exit, it loses the code of some batch files, such as after `program || exit /b`.
    $process = Start-Program $env:ComSpec '/d /v:off /s /c "%TFBOOT_COMMAND% 2>&1 & exit"' $variables $run.Folder
    Copy-Output $process $sink
    # The wrapper marks its start, so that PowerShell's own refusal is never taken for the script's code.
    if ($name.EndsWith('.ps1') -and [IO.File]::Exists($wrapper) -and -not [IO.File]::Exists("$path.status")) {
        throw 'The command could not be started.'
    }
    $result = if ([IO.File]::Exists("$path.status")) { [IO.File]::ReadAllText("$path.status").Split(' ') } else { 0, 0, '' }
    # Such as from $host.SetShouldExit.
    if ([int]$result[0] -eq 0) { $result[0] = $process.ExitCode }
    $result
}

function Send-Value($bytes, $limit) {
    if ($bytes.Length -gt $limit) { throw "The value is larger than the limit of $limit bytes." }
    for ($start = 0; $start -lt $bytes.Length; $start += 4096) {
        Send-Marker "data $([BitConverter]::ToString($bytes, $start, [Math]::Min(4096, $bytes.Length - $start)).Replace('-', ''))"
        if ($stdout.Length -ge 60000) { Sync-Stream }
    }
    Send-Marker "value $($bytes.Length)"
}

# Sends a script's output as the step's value. That of a failure is dropped, since it may be secret too.
function Invoke-Captured($name, $kind, $variables, $limit) {
    $value = [IO.MemoryStream]::new()
    $result = Invoke-Script $name $kind $variables $value
    if ([int]$result[0] -eq 0) { Send-Value $value.ToArray() $limit }
    $result
}

# After `held`, the follower knows that no later step has begun, even if the shell is lost.
function Send-Held {
    if ($run.Wait.IsRunning) { Send-Marker held; $run.Wait.Stop(); Sync-Stream }
}

# Repeats a test until it passes, and shows only its first try. Each try rewrites the script.
function Wait-Script($name, $variables, $nextStep) {
    $path = [IO.Path]::Combine($run.Stage, $name)
    $saved, $sink = [IO.File]::ReadAllBytes($path), $stdout
    $run.Wait = [Diagnostics.Stopwatch]::StartNew()
    while ((Invoke-Script $name guard $variables $sink)[0] -ne 0) {
        Send-Held
        $sink = $null
        [IO.File]::WriteAllBytes($path, $saved)
        Start-Sleep 1
    }
    Send-Marker 'exit 0'
    # A wait that passes at once is not held, and so costs no request.
    if (-not $run.Wait.IsRunning) { Wait-Follower { $link.Released -ge $nextStep } }
    $run.Wait = $null
    if ($link.IsStopped) { throw 'Stopped.' }
}

function Copy-Output($process, $sink) {
    $pipe, $chunk = $process.StandardOutput.BaseStream, [byte[]]::new(65536)
    $read = $pipe.ReadAsync($chunk, 0, $chunk.Length)
    $sinceExit = $null
    while ($read -or -not $process.HasExited) {
        Sync-Stream
        if ($run.Wait.ElapsedMilliseconds -gt 3000) { Send-Held }
        if ($link.IsStopped) {
            # The secrets go first, in case the shell is deleted under us.
            $run.Data.Dispose()
            foreach ($path in $run.TemporaryFiles) { Remove-Path $path }
            try { Invoke-Tool taskkill.exe "/T /F /PID $($process.Id)" } catch { }
            $null = $process.WaitForExit(1000)
            throw 'Stopped.'
        }
        if (-not $read) { $null = $process.WaitForExit(100) }
        elseif ($read.Wait(100)) {
            $count = $read.Result
            if ($sink) { $sink.Write($chunk, 0, $count) }
            $read = if ($count) { $pipe.ReadAsync($chunk, 0, $chunk.Length) }
        }
        if (-not $sinceExit -and $process.HasExited) { $sinceExit = @{ Rounds = 0 } }
        # What the step left in the pipe takes a read or two. More comes from a child of its.
        if ($read -and $sinceExit -and ++$sinceExit.Rounds -gt 8) { $run.IsDrained = $false; break }
    }
}

# Reports a step, and tells whether to go on.
function Complete-Step($result, $passing) {
    foreach ($path in $run.TemporaryFiles) { Remove-Path $path }
    if ($run.TemporaryFiles) { $run.TemporaryFiles = @(); Update-Record }
    $code, $line, $early = $result
    if ([int]$code -eq 0) { $early = '' } elseif ($run.Undo) { Undo-Changes }
    Send-Marker "exit $code $line $early"
    $passing -contains [int]$code -and -not $early
}

function Invoke-Plan($steps) {
    Write-Frame $console 'at 0 0'
    try {
        Send-Marker "hello $(Get-BootId)"
        New-Stage
        Send-Marker "stage $($run.Stage)"
        Remove-LostStages
        $isWhole = Receive-Data
        $link.Message = $stdin.ReadLineAsync()
        if ($isWhole) {
            Send-Marker running
            Send-Chunk
            & $steps
        } else { Send-Marker damaged }
    } catch {
        $cause = $_.Exception.GetBaseException().Message
        if ($cause -ne 'Stopped.' -and $run.Undo) { Undo-Changes }
        if ($cause -ne 'Stopped.') { Send-Marker "fail $($cause -replace '[\r\n]+', ' ')" }
    } finally {
        foreach ($file in $run.Data, $run.Record) { if ($file) { $file.Dispose() } }
        foreach ($path in $run.TemporaryFiles + $run.Pending + $run.Stage) { if ($path) { Remove-Path $path } }
    }
    Send-Marker ended
    if ($run.IsDrained) { Send-Marker drained }
    if (-not $link.Message) { $link.Message = $stdin.ReadLineAsync() }
    Wait-Follower { $false }
}
