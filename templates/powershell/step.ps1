# Runs one PowerShell script, and writes its verdict beside it. A process's own exit code would
# not tell an error from success, nor say where it happened. Set above: Add-TfbootChecks.
$ProgressPreference = 'SilentlyContinue'
$ErrorActionPreference = 'Stop'
$OutputEncoding = [Text.UTF8Encoding]::new($false)
# PowerShell 5.1 would start what it pipes to a program with a byte-order mark.
try { [Console]::InputEncoding = $OutputEncoding } catch { }
# It also breaks errors and verbose lines at the console's width, and a broken secret is not masked.
try { $Host.UI.RawUI.BufferSize = [Management.Automation.Host.Size]::new(500, $Host.UI.RawUI.BufferSize.Height) } catch { }
$TfbootPath, $TfbootKind = $env:TFBOOT_SCRIPT, $env:TFBOOT_KIND
$global:TfbootLine = $global:TfbootFailure = $TfbootLastLine = 0
[IO.File]::WriteAllText("$TfbootPath.status", '0 0 ')

# Returns the line of the script's last statement.
function Update-TfbootScript {
    $text, $problems = [IO.File]::ReadAllText($TfbootPath), $null
    $tree = [Management.Automation.Language.Parser]::ParseInput($text, [ref]$null, [ref]$problems)
    if ($problems) { $global:TfbootLine = $problems[0].Extent.StartLineNumber; return 0 }
    $checked, $lastLine = Add-TfbootChecks $text $tree ($TfbootKind -eq 'guard')
    [IO.File]::WriteAllText($TfbootPath, $checked, [Text.Encoding]::UTF8)
    $lastLine
}

try {
    $global:LASTEXITCODE = 0
    if ($TfbootKind -ne 'file') { $TfbootLastLine = Update-TfbootScript }
    $Error.Clear()
    # In this scope, as under -File. In its own, `$LASTEXITCODE = 0` would hide every later code.
    if ($TfbootKind -eq 'guard') {
        # Test-Path and its like answer with a value, not with an error.
        $TfbootAnswer = @(. $TfbootPath)
        if ($TfbootAnswer.Count -and $TfbootAnswer[-1] -is [bool] -and -not $TfbootAnswer[-1]) { $global:LASTEXITCODE = 1 }
    } else {
        . $TfbootPath
    }
} catch {
    [Console]::Out.WriteLine($_.Exception.Message)
    if (-not $global:TfbootFailure) { $global:TfbootFailure = 1 }
} finally {
    $TfbootIsExcused = $TfbootKind -ne 'file' -and $global:LASTEXITCODE -is [psobject]
    $TfbootCode = if ($global:TfbootFailure) { $global:TfbootFailure } elseif ($TfbootIsExcused) { 0 } else { [int]$global:LASTEXITCODE }
    $TfbootEarly = if ($global:TfbootLine -lt $TfbootLastLine) { 'early' }
    [IO.File]::WriteAllText("$TfbootPath.status", "$TfbootCode $global:TfbootLine $TfbootEarly")
}
